"""The machinery behind the public modules. `docs/architecture.md` is the guide to it."""
