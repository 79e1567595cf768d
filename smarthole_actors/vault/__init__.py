"""The user's notes: how they are written safely, and what the library writes in them."""
