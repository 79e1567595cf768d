"""Background jobs: reflections on ended conversations, and deliveries of replies."""
