"""Where arrays are: devices, meshes of them, and the ways to divide an array among them."""
