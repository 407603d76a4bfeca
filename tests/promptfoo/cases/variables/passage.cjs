module.exports = (name, prompt, vars) => ({ output: ` ${vars.loud} \n` });
