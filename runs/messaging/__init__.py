"""What leaves through Redis: orders to workers, and notices to browsers and the scheduler."""
