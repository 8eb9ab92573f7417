"""Python imports this at start-up if its folder is on the path, as `scripts/with-gpu` puts it."""

from tests import softgpu

softgpu.install()
