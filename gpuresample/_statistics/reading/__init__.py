"""Read the user's data and labels once, and then arrange them into streams."""
