#pragma once

// Marks what libtensorstore-client exports. Everything else in it is hidden.
#define TSTORE_API __attribute__((visibility("default")))
