"""The server's side of a host: registering, its reports, and noticing that it is gone."""
