/* The most that one chip can compute, and move to and from its memory. */
#pragma once

struct peaks {
    double tflops;   /* of 16-bit matrix products; 8-bit ones run twice as fast */
    double gb_per_s; /* NAN is unknown, in both */
};

/* By the name in a session's `devices`. */
struct peaks peaks_of_chip(const char *name);
