// The page's words. English is the key; each {} takes a value. Each view adds its own.

const WORDS = { en: new Map(), zh: new Map() };

const language = () =>
  choices.get("localStorage", "language") ?? (navigator.language.startsWith("zh") ? "zh" : "en");

function t(text, ...values) {
  return (WORDS[language()].get(text) ?? text).replace(/\{\}/g, () => values.shift());
}

function addWords(language, words) {
  for (const [key, text] of Object.entries(words)) WORDS[language].set(key, text);
}

addWords("zh", {
  finished: "已完成",
  aborted: "已中止",
  failed: "失败",
  partial: "跨窗口",
  arrived: "到达",
  running: "运行中",
  waiting: "等待中",
  idle: "空闲",
  recording: "采集中",
  stopping: "正在停止",
  interrupted: "已中断",
  pinned: "已固定",
  info: "提示",
  warning: "警告",
  critical: "严重",
  better: "更好",
  worse: "更差",
  "within noise": "在噪声范围内",

  produced: "产生",
  stored: "保存",
  dropped: "丢弃",
  count: "数量",
  mean: "平均",
  min: "最小",
  max: "最大",
  highest: "最高",
  lowest: "最低",
  computing: "计算",
  "communication, not overlapped": "未掩盖的通信",
  free: "空闲",
  simulated: "模拟",
  "simulated devices": "模拟设备",
  "with prefill": "含预填充",
  "batch size": "批大小",
  "requests/s": "请求/秒",

  "Node and sessions": "节点与会话",
  Report: "报告",
  Light: "浅色",
  Dark: "深色",
  "Loading…": "加载中…",
  Refresh: "刷新",
  Close: "关闭",
  Token: "令牌",
  Continue: "继续",
  "This daemon needs its token": "此守护进程需要令牌",
  "That is not the token.": "令牌不正确。",
  "It is kept until this tab closes.": "令牌保留至此标签页关闭。",
  "The daemon does not answer.": "守护进程无响应。",
  "This cannot be shown": "无法显示",
  "This session does not exist, or was deleted": "此会话不存在或已被删除",

  Devices: "设备",
  Engine: "引擎",
  Role: "角色",
  Model: "型号",
  Name: "名称",
  Length: "时长",
  Size: "大小",
  Instance: "实例",
  Nodes: "节点",
  Node: "节点",
  "Clock offset": "时钟偏差",
  "not measured": "未测量",
  "Prefilled for others": "代为预填充",
  Instances: "实例",
  Phase: "阶段",
  Phases: "阶段",
  Power: "功耗",
  Temperature: "温度",
  "HBM in use": "HBM 已用",
  "Devices, on average": "设备（平均值）",
});
