/* What marks a SQLite file as a session. The tables are in schema.sql. */
#pragma once

#define SESSION_APPLICATION_ID 0x4e505550 /* "NPUP" */
#define SESSION_FORMAT_VERSION 1

extern const char session_schema[];

/* Ends the name of a file that is still being made. One that is left over may be deleted. */
#define SESSION_DRAFT_SUFFIX ".new"
