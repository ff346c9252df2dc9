#pragma once

#include <sched.h>

#include <algorithm>
#include <fstream>

namespace tstore::server {

// Moves the calling thread to another of its CPUs, if the machine is idle enough for that one to be
// free. Two threads that take turns on one CPU look to the scheduler as if they belonged there: it
// leaves them for tens of milliseconds, during which each request costs ten times as much.
inline void step_aside() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) < 2) return;
  double load = 0;
  int runnable = 0;
  if (!(std::ifstream("/proc/loadavg") >> load >> load >> load >> runnable) ||
      runnable > std::max(2, CPU_COUNT(&allowed) / 4)) {
    return;
  }
  cpu_set_t others = allowed;
  CPU_CLR(sched_getcpu(), &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0) {
    sched_setaffinity(0, sizeof allowed, &allowed);
  }
}

}  // namespace tstore::server
