"""`simweb up`: a small supervisor for all the parts of a server. It imports no Django."""
