def add_story(draft):
    return False
