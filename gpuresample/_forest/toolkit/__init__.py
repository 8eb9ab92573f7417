"""What a fitted forest tells about its data: Breiman's out-of-bag tools and proximities."""
