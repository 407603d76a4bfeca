module.exports = class {
  id = () => "script";
  callApi = async (prompt) => ({ output: prompt, metadata: { calls: 1 }, tokenUsage: { total: 3 } });
};
