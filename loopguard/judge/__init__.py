"""What every judge needs: where to ask a second model, and how to read its answer."""
