"""The debugger's engine: a recording of one compilation, and the questions that it answers."""
