/* Ranks that were connected and recorded no step, while their scheduler ran some. */
#pragma once

/* Gives a message for each instance that has any. */
extern const char stepless_ranks_sql[];
