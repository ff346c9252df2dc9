#pragma once

#include <sched.h>

namespace tstore::os {

// The CPUs that the calling thread may run on.
inline unsigned allowed_cpus() {
  cpu_set_t allowed;
  // The call fails only on a machine with more CPUs than the set can hold.
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return CPU_SETSIZE;
  return static_cast<unsigned>(CPU_COUNT(&allowed));
}

}  // namespace tstore::os
