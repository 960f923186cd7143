/* zh_CN.po, as catalogue.py compiles it. The head of that file says how entries are written. */
#pragma once

/* In the English, these stand for a value. */
#define PATTERN_TEXT '\1'
#define PATTERN_NUMBER '\2'
#define PATTERN_VALUES_MAX 12

struct translation {
    const char *english, *chinese;
};

/* Each is in the order in which it is tried, and ends with an empty row. */
extern const struct translation catalogue_phrases[], catalogue_joints[];
