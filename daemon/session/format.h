/* What marks a SQLite file as a session. The tables are in schema.sql. */
#pragma once

#define SESSION_APPLICATION_ID 0x4e505550 /* "NPUP" */
#define SESSION_FORMAT_VERSION 3

extern const char session_schema[];

/* For queries on a merged session: the node of a process or a device, and a node's name. */
#define NODE_OF(id) "(" id " >> 32)"
#define NODE_NAME(node) "(SELECT name FROM nodes WHERE nodes.id = " node ")"
/* The row in `devices` of a node's physical id. */
#define DEVICE_ROW(node, device) "((" node " << 32) + " device ")"

/* Ends the name of a file that is still being made. One that is left over may be deleted. */
#define SESSION_DRAFT_SUFFIX ".new"
