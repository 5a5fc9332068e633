def averaged_over(posterior, at):
    return None
