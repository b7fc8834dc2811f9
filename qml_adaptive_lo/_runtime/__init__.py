"""How work is limited, spread over cores and remembered. Nothing here knows about optics."""
