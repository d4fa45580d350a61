"""The small optimizer and network libraries that JAX ships as examples, and NumPyro uses."""
