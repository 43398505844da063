"""What needs a session or a task: shipping, transports and routes."""
