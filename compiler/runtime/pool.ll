; The pool of threads, which pool.py explains. This follows plan.ll, in one module.

; A call, then the first thread's scratch, the distance to the next one's, and the count of threads.
%Team = type { %Call, ptr, i64, i64 }
%Share = type { i64, i64, [112 x i8] }  ; The next task and the end, on cache lines of their own.

@taken = internal global i64 0, align 128     ; 1 while a caller has the pool.
@epoch = internal global i64 0, align 128     ; Odd while workers may join the launch.
@team = internal global ptr null
@kernel = internal global ptr null
@tasks = internal global i64 0
@dismissed = internal global i64 0            ; 1 while the workers are told to end.
@caller.cpu = internal global i32 -1
@inside = internal global i64 0, align 128    ; The workers that have joined and not left.
@asleep = internal global i64 0, align 128
@mutex = internal global [128 x i8] zeroinitializer, align 128
@alarm = internal global [128 x i8] zeroinitializer, align 128
@shares = internal global [1024 x %Share] zeroinitializer, align 128
@size = internal global i64 0                 ; The threads, with the caller as number 0.
@workers = internal global [1024 x ptr] zeroinitializer  ; Null where the system refused one.

; Comes first, and again in the child of a fork. This and the next two are for one thread at a time.
define void @reset() {
  store i64 1, ptr @size
  store i64 0, ptr @dismissed
  store i64 0, ptr @taken
  store i64 0, ptr @epoch
  store i64 0, ptr @inside
  store i64 0, ptr @asleep
  call i32 @pthread_mutex_init(ptr @mutex, ptr null)
  call i32 @pthread_cond_init(ptr @alarm, ptr null)
  ret void
}

; If a thread is refused, the others take its shares.
define void @grow(i64 %threads) {
entry:
  br label %test
test:
  %number = load i64, ptr @size
  %more = icmp slt i64 %number, %threads
  br i1 %more, label %spawn, label %done
spawn:
  %size = add i64 %number, 1
  store i64 %size, ptr @size
  %thread.at = getelementptr ptr, ptr @workers, i64 %number
  %argument = inttoptr i64 %number to ptr
  %error = call i32 @pthread_create(ptr %thread.at, ptr null, ptr @worker, ptr %argument)
  %is.running = icmp eq i32 %error, 0
  br i1 %is.running, label %test, label %refused
refused:
  store ptr null, ptr %thread.at
  br label %test
done:
  ret void
}

; Ends the workers, so that this code can be unloaded. Each first finishes what it has begun.
define void @dismiss() {
entry:
  store atomic i64 1, ptr @dismissed seq_cst, align 8
  atomicrmw add ptr @epoch, i64 2 seq_cst
  call void @wake()
  br label %test
test:
  %size = load i64, ptr @size
  %more = icmp sgt i64 %size, 1
  br i1 %more, label %last, label %done
last:
  %number = sub i64 %size, 1
  store i64 %number, ptr @size
  %thread.at = getelementptr ptr, ptr @workers, i64 %number
  %thread = load ptr, ptr %thread.at
  %is.running = icmp ne ptr %thread, null
  br i1 %is.running, label %join, label %test
join:
  call i32 @pthread_join(ptr %thread, ptr null)
  br label %test
done:
  store i64 0, ptr @dismissed
  ret void
}

define internal void @move(ptr %team, ptr %target, ptr %source, i64 %bytes) {
  call void @llvm.memmove.p0.p0.i64(ptr %target, ptr %source, i64 %bytes, i1 false)
  ret void
}

define internal void @fetch(ptr %team, ptr %target, ptr %source, i64 %bytes) {
  call void @move(ptr %team, ptr %target, ptr %source, i64 %bytes)
  ret void
}

define internal void @launch(ptr %team, ptr %kernel, i64 %tasks) {
  call void @run_tasks(ptr %team, ptr %kernel, i64 %tasks)
  fence seq_cst  ; Streaming stores are in no order without it.
  ret void
}

define internal void @run_tasks(ptr %team, ptr %kernel, i64 %tasks) {
entry:
  %f = load %Team, ptr %team
  %threads = extractvalue %Team %f, 3
  %useful = call i64 @llvm.smin.i64(i64 %threads, i64 %tasks)
  %divides = icmp sgt i64 %useful, 1
  br i1 %divides, label %ask, label %alone
ask:
  %was.taken = atomicrmw xchg ptr @taken, i64 1 acquire
  %is.mine = icmp eq i64 %was.taken, 0
  br i1 %is.mine, label %deal, label %alone
alone:
  %table = extractvalue %Team %f, 0, 0
  %scratch = extractvalue %Team %f, 1
  call void %kernel(ptr %table, i64 0, i64 %tasks, ptr %scratch)
  ret void
deal:
  %t = phi i64 [0, %ask], [%t.next, %deal]
  %start = phi i64 [0, %ask], [%end, %deal]
  %t.next = add i64 %t, 1
  %scaled = mul i64 %tasks, %t.next
  %end = udiv i64 %scaled, %useful
  %start.at = getelementptr %Share, ptr @shares, i64 %t, i32 0
  %end.at = getelementptr %Share, ptr @shares, i64 %t, i32 1
  store i64 %start, ptr %start.at
  store i64 %end, ptr %end.at
  %more = icmp slt i64 %t.next, %useful
  br i1 %more, label %deal, label %open
open:
  store ptr %team, ptr @team
  store ptr %kernel, ptr @kernel
  store i64 %tasks, ptr @tasks
  %cpu = call i32 @current_cpu()
  store atomic i32 %cpu, ptr @caller.cpu monotonic, align 4
  atomicrmw add ptr @epoch, i64 1 seq_cst
  call void @wake()
  call i1 @work(i64 0)
  atomicrmw add ptr @epoch, i64 1 seq_cst
  call void @await_workers()
  store atomic i64 0, ptr @taken release, align 8
  ret void
}

; Claims a quarter of what is left of a share at a time. False if the launch has no use for it.
define internal i1 @work(i64 %me) {
entry:
  %team = load ptr, ptr @team
  %kernel = load ptr, ptr @kernel
  %tasks = load i64, ptr @tasks
  %f = load %Team, ptr %team
  %table = extractvalue %Team %f, 0, 0
  %scratches = extractvalue %Team %f, 1
  %stride = extractvalue %Team %f, 2
  %threads = extractvalue %Team %f, 3
  %offset = mul i64 %me, %stride
  %scratch = getelementptr i8, ptr %scratches, i64 %offset
  %useful = call i64 @llvm.smin.i64(i64 %threads, i64 %tasks)
  %is.wanted = icmp slt i64 %me, %useful
  br i1 %is.wanted, label %visit, label %done
visit:
  %share = phi i64 [%me, %entry], [%share.next, %exhausted]
  %next.at = getelementptr %Share, ptr @shares, i64 %share, i32 0
  %end.at = getelementptr %Share, ptr @shares, i64 %share, i32 1
  %end = load i64, ptr %end.at
  br label %look
look:
  %first = load atomic i64, ptr %next.at monotonic, align 8
  %left = sub i64 %end, %first
  %any = icmp sgt i64 %left, 0
  br i1 %any, label %claim, label %exhausted
claim:
  %rounded = add i64 %left, 3
  %count = lshr i64 %rounded, 2
  %last = add i64 %first, %count
  %race = cmpxchg ptr %next.at, i64 %first, i64 %last monotonic monotonic
  %won = extractvalue { i64, i1 } %race, 1
  br i1 %won, label %run, label %look
run:
  call void %kernel(ptr %table, i64 %first, i64 %last, ptr %scratch)
  br label %look
exhausted:
  %after = add i64 %share, 1
  %share.next = urem i64 %after, %useful
  %is.round = icmp eq i64 %share.next, %me
  br i1 %is.round, label %done, label %visit
done:
  ret i1 %is.wanted
}

; Between two looks. The first take some tens of microseconds in all. After those, any other thread
; that wants the processor may have it.
define internal void @linger(i64 %looks) {
entry:
  %is.early = icmp slt i64 %looks, 2000
  br i1 %is.early, label %spin, label %yield
spin:
  PAUSE
  ret void
yield:
  call i32 @sched_yield()
  ret void
}

define internal void @await_workers() {
entry:
  br label %look
look:
  %looks = phi i64 [0, %entry], [%looks.next, %busy]
  %inside = load atomic i64, ptr @inside seq_cst, align 8
  %is.empty = icmp eq i64 %inside, 0
  br i1 %is.empty, label %done, label %busy
busy:
  %looks.next = add i64 %looks, 1
  call void @linger(i64 %looks)
  br label %look
done:
  ret void
}

; Looks for a launch, and sleeps once it has long had nothing to do.
define internal ptr @worker(ptr %number) {
entry:
  %me = ptrtoint ptr %number to i64
  call i64 @enter_default_mode()  ; It has inherited that of the thread that spawned it.
  br label %look
look:
  %seen = phi i64 [0, %entry], [%epoch, %leave], [%epoch, %linger], [%epoch, %sleep]
  %idle = phi i64 [0, %entry], [%idle.after, %leave], [%idle.next, %linger], [%idle, %sleep]
  %epoch = load atomic i64, ptr @epoch acquire, align 8
  %is.open = trunc i64 %epoch to i1
  %is.new = icmp ne i64 %epoch, %seen
  %may.join = and i1 %is.open, %is.new
  br i1 %may.join, label %join, label %rest
join:
  call void @step_aside(i64 %me)
  ; The caller closes and then counts; a worker counts itself and then looks again.
  atomicrmw add ptr @inside, i64 1 seq_cst
  %again = load atomic i64, ptr @epoch seq_cst, align 8
  %is.in.time = icmp eq i64 %again, %epoch
  br i1 %is.in.time, label %help, label %leave
help:
  %was.wanted = call i1 @work(i64 %me)
  %idle.helped = select i1 %was.wanted, i64 0, i64 %idle
  br label %leave
leave:
  %idle.after = phi i64 [%idle.helped, %help], [0, %join]
  atomicrmw sub ptr @inside, i64 1 seq_cst
  br label %look
rest:
  %dismissed = load atomic i64, ptr @dismissed seq_cst, align 8
  %is.dismissed = trunc i64 %dismissed to i1
  br i1 %is.dismissed, label %end, label %wait
end:
  ret ptr null
wait:
  %is.awake = icmp slt i64 %idle, 2500
  br i1 %is.awake, label %linger, label %sleep
linger:
  call void @linger(i64 %idle)
  %idle.next = add i64 %idle, 1
  br label %look
sleep:
  call void @sleep_during(i64 %epoch)
  call void @step_aside(i64 %me)
  br label %look
}

define internal void @sleep_during(i64 %epoch) {
entry:
  call i32 @pthread_mutex_lock(ptr @mutex)
  atomicrmw add ptr @asleep, i64 1 seq_cst
  %now = load atomic i64, ptr @epoch seq_cst, align 8
  %is.quiet = icmp eq i64 %now, %epoch
  br i1 %is.quiet, label %wait, label %done
wait:
  call i32 @pthread_cond_wait(ptr @alarm, ptr @mutex)
  br label %done
done:
  atomicrmw sub ptr @asleep, i64 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr @mutex)
  ret void
}

; On a busy machine, Linux wakes a worker on the caller's own processor and may leave it there for
; long. So one that finds itself there leaves, if its affinity has a processor to spare for it.
define internal void @step_aside(i64 %me) {
entry:
  %mask.at = alloca [128 x i8], align 16
  %mine = call i32 @current_cpu()
  %theirs = load atomic i32, ptr @caller.cpu monotonic, align 4
  %is.shared = icmp eq i32 %mine, %theirs
  %is.known = icmp ult i32 %mine, 1024
  %collides = and i1 %is.shared, %is.known
  br i1 %collides, label %ask, label %done
ask:
  store <16 x i64> zeroinitializer, ptr %mask.at, align 16
  call i32 @sched_getaffinity(i32 0, i64 128, ptr %mask.at)
  %allowed = call i32 @__sched_cpucount(i64 128, ptr %mask.at)
  %number = trunc i64 %me to i32
  %has.room = icmp slt i32 %number, %allowed
  br i1 %has.room, label %move, label %done
move:
  %byte.number = lshr i32 %mine, 3
  %byte.at = getelementptr i8, ptr %mask.at, i32 %byte.number
  %byte = load i8, ptr %byte.at
  %low = trunc i32 %mine to i8
  %place = and i8 %low, 7
  %bit = shl i8 1, %place
  %without = xor i8 %byte, %bit
  store i8 %without, ptr %byte.at
  call i32 @sched_setaffinity(i32 0, i64 128, ptr %mask.at)
  store i8 %byte, ptr %byte.at
  call i32 @sched_setaffinity(i32 0, i64 128, ptr %mask.at)
  br label %done
done:
  ret void
}

; Or -1, where the system does not tell.
define internal i32 @current_cpu() {
entry:
  %tells = icmp ne ptr @sched_getcpu, null
  br i1 %tells, label %ask, label %unknown
ask:
  %cpu = call i32 @sched_getcpu()
  ret i32 %cpu
unknown:
  ret i32 -1
}

define internal void @wake() {
entry:
  %asleep = load atomic i64, ptr @asleep seq_cst, align 8
  %any = icmp ne i64 %asleep, 0
  br i1 %any, label %ring, label %done
ring:
  call i32 @pthread_mutex_lock(ptr @mutex)
  call i32 @pthread_mutex_unlock(ptr @mutex)
  call i32 @pthread_cond_broadcast(ptr @alarm)
  br label %done
done:
  ret void
}

declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(ptr, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()
declare extern_weak i32 @sched_getcpu()
declare extern_weak i32 @sched_getaffinity(i32, i64, ptr)
declare extern_weak i32 @sched_setaffinity(i32, i64, ptr)
declare extern_weak i32 @__sched_cpucount(i64, ptr)
