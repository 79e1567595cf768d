"""The review that is written of each conversation when it ends."""
