//! Has the allocator give free memory back to the system.
//!
//! glibc returns only the top of its heap by itself, so one allocation that outlives a backlog keeps
//! all of that resident. Other allocators need no such call.

#![allow(unsafe_code, reason = "see `trim`")]

pub(super) fn trim() {
    // SAFETY: It takes no pointer, may be called from any thread, and changes only memory that is
    // free. In a program with another allocator it works on glibc's heap all the same.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::malloc_trim(0);
    }
}
