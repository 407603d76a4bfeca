module.exports = (output, context) => output.length <= context.config.limit;
module.exports.isLong = (output) => output.length > 100;
