"""Tables and the HTML page, made from run folders alone."""
