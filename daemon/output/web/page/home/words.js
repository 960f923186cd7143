// The words of the home page and of a comparison.

addWords("zh", {
  Start: "开始",
  Stop: "停止",
  "Name of the session": "会话名称",
  Sessions: "会话",
  Engines: "引擎",
  Health: "健康状态",
  "in the last {} s": "最近 {} 秒",
  "No NPU was found.": "未发现 NPU。",
  "No engine is connected.": "没有已连接的引擎。",
  "No session yet. Start one above.": "还没有会话，请在上方开始采集。",
  "Tick two sessions.": "请勾选两个会话。",
  "Request rates and latencies appear here while a session records.":
    "采集期间，此处显示请求速率与时延。",

  Compare: "对比",
  Comparison: "对比",
  Swap: "交换",
  Metric: "指标",
  Change: "变化",
  "95 % interval": "95 % 置信区间",
  "B is": "B 的表现",
  "B against A": "B 相对于 A",
  "What changed": "变更项",
  Warnings: "警告",
});
