"""Task types that packages add. The worker never imports them: only its child processes do."""
