def get_var(name, prompt, variables):
    return {"output": f" {name} for {variables['question']}\n"}
