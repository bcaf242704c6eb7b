"""The running agent. `app.py` builds its parts and joins them."""
