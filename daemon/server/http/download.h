/*
 * Sends a file while it is being made. A thread writes it into a pipe, whose other end the event
 * loop hands to the client; so memory stays flat, and a slow client slows only its own thread.
 */
#pragma once

#include "server/http/exchange.h"

/* Replies with the request's product, or with the error that came before its first byte. */
void download_start(struct exchange *exchange);

/* Cuts every download off, so that its thread ends. */
void downloads_abandon(struct server *server);
