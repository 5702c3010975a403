"""What a task is made of: actions, spaces, costs and the columns of a record."""
