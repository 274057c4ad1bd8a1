"""Wire format, sockets and keys."""
