"""What holds a connection open: WebSockets and long polls."""
