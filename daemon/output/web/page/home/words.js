// The words of the home page and of a comparison.

// For wordFor(), where the API's word is not fit to read.
addWords({
  "ending.interrupted": "the daemon or its host died",
  "ending.shutdown": "the daemon was stopped",
  "ending.time_limit": "it reached max_duration",
  "ending.size_limit": "it reached max_session_size",
  "ending.free_space": "the disk was nearly full",
  "ending.disk_full": "the disk was full",
  "ending.storage": "the disk failed",
  "ending.engine_gone": "its engine exited",
  "health.minor": "minor fault",
  "health.major": "major fault",
  "health.critical": "critical fault",
  "throttle.thermal": "too hot",
  "role.front": "front end",
  "trigger.ttft": "slow first tokens",
  "trigger.itl": "gaps between tokens",
  "trigger.device": "device fault",
  "event.start": "engine started",
  "event.restart": "engine restarted",
  "event.stop": "engine stopped",
  "event.settings": "settings changed",
  "event.damage": "history damaged",
});
