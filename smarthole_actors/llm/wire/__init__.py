"""What the providers' clients share. Only `http_model` and `body` do any I/O."""
