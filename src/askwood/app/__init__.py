"""`askwood app`: the HTTP server and its browser front end. The logic is in the layers below."""
