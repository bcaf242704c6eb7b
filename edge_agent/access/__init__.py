"""Who may see and who may act: tokens, the guard of the HTTP API, and signed commands."""
