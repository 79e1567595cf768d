"""Live views, and the registry that routes events to them."""
