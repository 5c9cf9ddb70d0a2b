"""Mappings that keep their bytes when the file is overwritten.

Before a writer gets at the file, `detach` puts a private copy at the same address. The guard learns of the writer from
a lease, by which the kernel holds it back and wakes the listener thread, or else from the audit hook. Where neither
may tell, the mapping is exposed: its structure is moved into memory, and each read of a payload looks at the file.
A mapping is spoiled if a write came before the copy. That is final, and readers of payloads then raise.

On Windows a mapping's lease is a descriptor that bars writers. They are refused, unless the audit hook tells of them.

The functions in the .pxd take the lock of `mappings`; the others expect it, unless they say otherwise.
"""

from libc.errno cimport EAGAIN, EFAULT, EMLINK, errno
from libc.stdlib cimport free, malloc
from libc.string cimport strcpy, strlen, strrchr

cimport fastonnx._core.system.calls as system
from fastonnx._core.storage.copies cimport make_copy, note_temporary_folder, prepare_copy
from fastonnx._core.storage.mappings cimport (
    FOR_FILE, after, await_idle, bucket_of, claim, create, is_exposed, leads_to, leave, let_go, lock, look, open_anew,
    refresh, set_anchor, set_copy, spare_mappings, stay_in, take_slot, unclaim, unlock,
)
from fastonnx._core.storage.overlays cimport keep_structure, move_to_copy
from fastonnx._core.system.calls cimport Thread, same_file, same_version

import os


cdef enum:
    MIN_SLOW_COPY = 1073741824  # bytes; the kernel may not hold the writer back for as long as this takes


cdef Thread listener
cdef bint listening = False
cdef int listener_id = 0  # its thread id, or 0 until it runs
cdef int forking_id = 0  # the thread that is in os.fork


# Loads

cdef Mapping* open_mapping(int descriptor, const Identity* identity, const char* path, int* failure) noexcept:
    """A guarded mapping of the whole file, or NULL. If there are too many mappings, `failure` is set to EMLINK."""
    lock()
    note_temporary_folder()
    cdef Mapping* mapping = find(identity)
    if mapping != NULL:
        mapping.users += 1
    elif spare_mappings(FOR_FILE) > 0:
        mapping = create(identity, path)
    else:
        failure[0] = EMLINK
    cdef bint usable = mapping != NULL and (mapping.leased or mapping.busy or protect(mapping, descriptor))
    cdef bint needs_copy = usable and mapping.needs_copy
    if mapping != NULL and not usable:
        leave(mapping)
    unlock()
    if needs_copy:
        with nogil:
            usable = copy_at_once(mapping)
    return mapping if usable else NULL


cdef void close_mapping(Mapping* mapping) noexcept nogil:
    lock()
    leave(mapping)
    unlock()


cdef int guard_structure(Mapping* mapping, const void* schema) noexcept:
    """Say which message the file is about to be read as. Returns 0, or an errno as keep_structure does."""
    cdef int failure = 0
    lock()
    if mapping.schema == NULL and not mapping.busy:
        mapping.schema = schema
    cdef bint is_settled = mapping.schema == schema and (mapping.structure_kept or not is_exposed(mapping))
    unlock()
    if is_settled:
        return 0
    with nogil:
        lock()
        claim(mapping)
        if mapping.schema != schema:
            keep_structure(mapping)  # for those who read it as the other message
            mapping.schema, mapping.structure_kept = schema, False
        if is_exposed(mapping):
            failure = keep_structure(mapping)
        unclaim(mapping)
        unlock()
    return failure


cdef bint is_intact(Mapping* mapping) noexcept nogil:
    """Whether the mapping still holds the bytes it began with."""
    lock()
    cdef bint intact = refresh(mapping)
    unlock()
    return intact


cdef bint has_unleased_files() noexcept nogil:
    lock()
    cdef Mapping* mapping = after(NULL)
    while mapping != NULL and (mapping.leased or mapping.copied):
        mapping = after(mapping)
    unlock()
    return mapping != NULL


cdef Mapping* find(const Identity* identity) noexcept nogil:
    """An intact mapping of this version of the file, or NULL. Loads share it, and so its lease and its copy."""
    cdef Mapping* mapping = bucket_of(identity)
    while mapping != NULL and (mapping.spoiled or mapping.copied or not same_version(&mapping.identity, identity)):
        mapping = mapping.next
    return mapping if mapping != NULL and refresh(mapping) else NULL


cdef bint protect(Mapping* mapping, int descriptor) noexcept nogil:
    """Take a lease if possible, and map the file if that is still to do. False if it has to be read instead."""
    if system.IS_WINDOWS:
        return bar_writers(mapping, descriptor)
    cdef Identity now
    cdef bint has_writer = system.is_writable(descriptor), leased = False
    cdef int own = open_anew(mapping, descriptor)
    if own >= 0:
        let_go(mapping)
        mapping.descriptor, mapping.local = system.set_aside(own), system.is_local(descriptor)
        # A lease is tried even where it cannot be kept, since its refusal tells of a writer.
        leased = system.take_lease(mapping.descriptor, listener_id) == 0
        has_writer = has_writer or (not leased and errno == EAGAIN and mapping.local)
    cdef bint keeps = own >= 0 and take_slot(mapping) and (not leased or listen())
    if own >= 0 and not keeps:
        system.end_lease(mapping.descriptor)
        let_go(mapping)
    mapping.leased = leased and keeps
    if mapping.address == NULL:
        mapping.maps_lease = mapping.leased  # which makes the mapping the lease's anchor
        mapping.address = <char*>system.map_file(
            mapping.descriptor if mapping.leased else descriptor, mapping.identity.size
        )
    else:
        set_anchor(mapping, mapping.leased)
    if system.identify(descriptor, &now) < 0 or not same_version(&now, &mapping.identity):
        mapping.spoiled = True
    mapping.needs_copy = has_writer or not (keeps or look(mapping, &now))
    return mapping.address != NULL and not mapping.spoiled


cdef bint bar_writers(Mapping* mapping, int descriptor) noexcept nogil:
    """As protect, for a new mapping on Windows. No file is mapped there without the bar."""
    cdef Identity now
    mapping.descriptor = system.bar_writers(descriptor, &mapping.identity) if take_slot(mapping) else -1
    if system.identify(mapping.descriptor, &now) < 0 or not same_version(&now, &mapping.identity):
        return False
    mapping.leased = mapping.local = True
    mapping.address = <char*>system.map_file(mapping.descriptor, mapping.identity.size)
    return mapping.address != NULL


cdef bint copy_at_once(Mapping* mapping) noexcept nogil:
    """Takes the lock. Without room for a copy, a file will do if it can at least be looked at; any other is left."""
    cdef Identity now
    lock()
    detach(mapping)
    cdef bint usable = refresh(mapping) and (mapping.copied or look(mapping, &now))
    if not usable:
        leave(mapping)
    unlock()
    return usable


# Writers

cdef Mapping* move_on(Mapping* done, Mapping* following) noexcept nogil:
    """A loop counts among the users of the mapping that it is at, so that this stays while the loop steps out."""
    if following != NULL:
        following.users += 1
    if done != NULL:
        leave(done)
    return following


cdef int detach_file(const Identity* identity) noexcept nogil:
    """Get every mapping off a file that is about to be written to. Returns 0, or the errno of a failure."""
    cdef int failure = 0
    lock()
    cdef Mapping* mapping = move_on(NULL, bucket_of(identity))
    while mapping != NULL:
        if same_file(&mapping.identity, identity):
            failure = detach(mapping) or failure
        mapping = move_on(mapping, mapping.next)
    unlock()
    return failure


cdef int detach_folder(const Identity* folder) noexcept nogil:
    """As detach_file, for every file below a folder. Windows cannot rename one that has an open file in it."""
    cdef int failure = 0
    lock()
    cdef Mapping* mapping = move_on(NULL, after(NULL))
    while mapping != NULL:
        if mapping.leased and lies_below(mapping.path, folder):
            failure = detach(mapping) or failure
        mapping = move_on(mapping, after(mapping))
    unlock()
    return failure


cdef bint lies_below(const char* path, const Identity* folder) noexcept nogil:
    cdef Identity found
    cdef char* start = <char*>malloc(strlen(path) + 1)
    cdef char* separator = NULL if start == NULL else strrchr(strcpy(start, path), c'\\')
    while separator != NULL:
        separator[0] = 0
        if system.identify_path(start, &found) == 0 and same_file(&found, folder):
            break
        separator = strrchr(start, c'\\')
    cdef bint is_below = separator != NULL
    free(start)
    return is_below


cdef int detach(Mapping* mapping) noexcept nogil:
    """Put a private copy in the file's place. Returns 0, or an errno. The caller counts among the mapping's users."""
    cdef int failure = 0
    claim(mapping)
    if not mapping.copied:
        if refresh(mapping) and mapping.identity.size >= MIN_SLOW_COPY:
            keep_structure(mapping)
        failure = make_copy(mapping)
    failure = failure or move_to_copy(mapping)
    if not failure:
        let_go(mapping)
        if not take_slot(mapping):
            set_copy(mapping, -1)
    elif failure == EFAULT:
        mapping.spoiled, failure = True, 0  # nothing is left to save, so the writer need not be refused
    unclaim(mapping)
    return failure


cdef void make_way(Mapping* mapping) noexcept nogil:
    """Let a writer go ahead, even without a copy: a lease can delay one, but not refuse it."""
    detach(mapping)
    if mapping.leased:
        expose(mapping)
        if leads_to(mapping.descriptor, &mapping.identity):
            system.end_lease(mapping.descriptor)


cdef void expose(Mapping* mapping) noexcept nogil:
    """Stop relying on the lease. The descriptor stays, to look at the file."""
    claim(mapping)
    keep_structure(mapping)
    mapping.leased = False
    set_anchor(mapping, False)
    unclaim(mapping)


cdef void for_each_lease(void (*visit)(Mapping*) noexcept nogil) noexcept nogil:
    """`visit` may step out."""
    cdef Mapping* mapping = move_on(NULL, after(NULL))
    while mapping != NULL:
        if mapping.leased:
            visit(mapping)
        mapping = move_on(mapping, after(mapping))


# The listener

cdef bint listen() noexcept nogil:
    global listening
    listening = listening or system.start_listener(&listener, serve_writers)
    return listening


cdef void* serve_writers(void* unused) noexcept nogil:
    """The listener thread's main loop. It touches nothing of Python's, so it can outlive the interpreter."""
    global listener_id
    lock()
    listener_id = system.thread_id()
    for_each_lease(direct_notices)
    while listening:
        for_each_lease(serve_writer)  # notices merge, so every lease is asked
        unlock()
        system.await_notice()
        lock()
    unlock()
    return NULL


cdef void direct_notices(Mapping* mapping) noexcept nogil:
    if leads_to(mapping.descriptor, &mapping.identity):
        system.direct_notices(mapping.descriptor, listener_id)


cdef void serve_writer(Mapping* mapping) noexcept nogil:
    if not system.lease_is_quiet(mapping.descriptor):
        make_way(mapping)


cdef void stop_listening() noexcept nogil:
    """End the listener thread. Writers then wait until it is started again.

    This releases the lock for a while. The caller holds the GIL, so no other thread starts a listener meanwhile.
    """
    global listening, listener_id
    listening = False
    system.notify(listener)
    unlock()
    system.join_thread(listener)
    system.await_exit(listener_id)
    lock()
    listener_id = 0


cdef void resume_listening(Mapping* mapping) noexcept nogil:
    if not listen():
        make_way(mapping)


# Forks. The lock is held from before one until after it.

cdef void before_fork() noexcept nogil:
    lock()
    if listening and forking_id == system.thread_id():
        stop_listening()  # os.fork warns if it counts a second thread
    await_idle()
    stay_in(True)
    for_each_lease(prepare_fork)
    stay_in(False)


cdef int new_lease(Mapping* mapping, int thread_id) noexcept nogil:
    """A descriptor with a lease of its own, or -1."""
    cdef int descriptor = open_anew(mapping, mapping.descriptor)
    if descriptor >= 0 and system.take_lease(descriptor, thread_id) < 0:
        system.close_file(descriptor)
        return -1
    return system.set_aside(descriptor)


cdef void prepare_fork(Mapping* mapping) noexcept nogil:
    """The child's lease is taken here, or a writer could come before the child has had its turn to run."""
    cdef int renewed
    mapping.spare = new_lease(mapping, 0)
    serve_writer(mapping)
    if not mapping.leased:
        close_spare(mapping)
        return
    set_anchor(mapping, False)
    prepare_copy(mapping)
    if mapping.spare < 0:  # as after setuid: the child will have no lease, and shares this memory
        claim(mapping)
        keep_structure(mapping)
        unclaim(mapping)
    elif mapping.maps_lease:  # the child's mappings would keep this lease alive, with nobody left to serve it
        renewed = new_lease(mapping, listener_id)
        if renewed >= 0:
            system.end_lease(mapping.descriptor)
            system.close_file(mapping.descriptor)
            mapping.descriptor, mapping.maps_lease = renewed, False


cdef void close_spare(Mapping* mapping) noexcept nogil:
    if mapping.spare >= 0:
        system.close_file(mapping.spare)
        mapping.spare = -1


cdef void keep_own_lease(Mapping* mapping) noexcept nogil:
    close_spare(mapping)
    set_anchor(mapping, not mapping.maps_lease)


cdef void take_over_spare(Mapping* mapping) noexcept nogil:
    if mapping.spare < 0:
        mapping.leased = False
        return
    # The parent's descriptor is only closed: ending its lease would end it for the parent.
    mapping.descriptor, mapping.spare, mapping.maps_lease = mapping.spare, mapping.descriptor, False
    keep_own_lease(mapping)


cdef void after_fork_in_parent() noexcept nogil:
    for_each_lease(keep_own_lease)
    unlock()


cdef void after_fork_in_child() noexcept nogil:
    global listening, listener_id, forking_id
    listening, listener_id, forking_id = False, 0, 0
    for_each_lease(take_over_spare)
    for_each_lease(resume_listening)
    if listening:
        await_listener()
    unlock()


cdef void await_listener() noexcept nogil:
    """It has to have claimed the leases' notices before the child goes on, and perhaps closes the descriptors."""
    while listener_id == 0:
        unlock()
        system.yield_turn()
        lock()


def _before_python_forks():
    global forking_id
    with nogil:  # the fork has to wait for a copy, but other threads need not
        lock()
        await_idle()
        unlock()
    forking_id = system.thread_id()


def _after_python_forked():
    global forking_id
    lock()
    forking_id = 0
    for_each_lease(resume_listening)
    unlock()


if system.around_fork(before_fork, after_fork_in_parent, after_fork_in_child) != 0:
    raise MemoryError
if system.HAS_LEASES:
    os.register_at_fork(before=_before_python_forks, after_in_parent=_after_python_forked)
