def build_prompt(context):
    return f"Python asks: {context['vars']['question']}"
