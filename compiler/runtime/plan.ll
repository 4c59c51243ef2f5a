; Follows a plan. plan.py explains the instructions. The device supplies three actions, which
; each take the call first: @launch(kernel, tasks), @move(target, source, bytes) within the device,
; and @fetch(target, source, bytes) from it to the host. pool.ll has a CPU's.

%Instruction = type { i64, i64, i64, i64, i64 }  ; The code, a, b, the first place and the count.
%Place = type { i64, i64 }                       ; A slot and an offset.
%Plan = type { ptr, ptr, ptr }                   ; The instructions, the places and the kernels.
; Room for one instruction's pointers, the plan, each slot's address, the counters and the sizes.
%Call = type { ptr, %Plan, ptr, ptr, ptr }

; Returns the position of the instruction at which it stopped.
define i64 @follow(ptr %call, i64 %start) {
entry:
  %callers.mode = call i64 @enter_default_mode()
  %integer.at = alloca i64
  %spent.at = alloca i64  ; In tasks and trips.
  store i64 0, ptr %spent.at
  %c = load %Call, ptr %call
  %table = extractvalue %Call %c, 0
  %instructions = extractvalue %Call %c, 1, 0
  %places = extractvalue %Call %c, 1, 1
  %kernels = extractvalue %Call %c, 1, 2
  %bases = extractvalue %Call %c, 2
  %counters = extractvalue %Call %c, 3
  %sizes = extractvalue %Call %c, 4
  br label %decode
decode:
  %here = phi i64 [%start, %entry], [%next, %advance], [%skipped, %skip], [%b, %jump]
  %next = add i64 %here, 1
  %instruction.at = getelementptr %Instruction, ptr %instructions, i64 %here
  %instruction = load %Instruction, ptr %instruction.at
  %code = extractvalue %Instruction %instruction, 0
  %a.operand = extractvalue %Instruction %instruction, 1
  %b.operand = extractvalue %Instruction %instruction, 2
  %a = call i64 @value_of(i64 %a.operand, ptr %sizes)
  %b = call i64 @value_of(i64 %b.operand, ptr %sizes)
  %first = extractvalue %Instruction %instruction, 3
  %buffers = extractvalue %Instruction %instruction, 4
  %own.places = getelementptr %Place, ptr %places, i64 %first
  %counter.at = getelementptr i64, ptr %counters, i64 %a
  %spent = load i64, ptr %spent.at
  call void @fill_table(ptr %table, ptr %bases, ptr %sizes, ptr %own.places, i64 %buffers)
  switch i64 %code, label %stop [
    i64 1, label %pause
    i64 2, label %launch
    i64 3, label %copy
    i64 4, label %skip
    i64 5, label %jump
    i64 6, label %set
    i64 7, label %count
  ]
pause:
  %with.trip = add i64 %spent, 1
  store i64 %with.trip, ptr %spent.at
  %is.due = icmp sge i64 %with.trip, 128
  br i1 %is.due, label %stop, label %advance
launch:
  %has.tasks = icmp sgt i64 %b, 0
  br i1 %has.tasks, label %run, label %advance
run:
  %kernel.at = getelementptr ptr, ptr %kernels, i64 %a
  %kernel = load ptr, ptr %kernel.at
  call void @launch(ptr %call, ptr %kernel, i64 %b)
  %with.tasks = add i64 %spent, %b
  store i64 %with.tasks, ptr %spent.at
  br label %advance
copy:
  %target = load ptr, ptr %table
  %source.at = getelementptr ptr, ptr %table, i64 1
  %source = load ptr, ptr %source.at
  call void @move(ptr %call, ptr %target, ptr %source, i64 %a)
  br label %advance
skip:
  %buffer = load ptr, ptr %table
  store i64 0, ptr %integer.at
  call void @fetch(ptr %call, ptr %integer.at, ptr %buffer, i64 %a)
  %integer = load i64, ptr %integer.at
  %distance = call i64 @llvm.umin.i64(i64 %integer, i64 %b)
  %skipped = add i64 %next, %distance
  br label %decode
set:
  store i64 %b, ptr %counter.at
  br label %advance
count:
  %left = load i64, ptr %counter.at
  %fewer = sub i64 %left, 1
  store i64 %fewer, ptr %counter.at
  %any = icmp sgt i64 %left, 0
  br i1 %any, label %advance, label %jump
jump:
  br label %decode
advance:
  br label %decode
stop:
  call void @set_mode(i64 %callers.mode)
  ret i64 %here
}

define internal i64 @value_of(i64 %operand, ptr %sizes) {
entry:
  %is.symbolic = icmp slt i64 %operand, 0
  br i1 %is.symbolic, label %look.up, label %number
look.up:
  %position = xor i64 %operand, -1
  %size.at = getelementptr i64, ptr %sizes, i64 %position
  %size = load i64, ptr %size.at
  ret i64 %size
number:
  ret i64 %operand
}

define internal void @fill_table(ptr %table, ptr %bases, ptr %sizes, ptr %places, i64 %count) {
entry:
  br label %test
test:
  %n = phi i64 [0, %entry], [%n.next, %fill]
  %more = icmp slt i64 %n, %count
  br i1 %more, label %fill, label %done
fill:
  %place.at = getelementptr %Place, ptr %places, i64 %n
  %place = load %Place, ptr %place.at
  %slot = extractvalue %Place %place, 0
  %offset.operand = extractvalue %Place %place, 1
  %offset = call i64 @value_of(i64 %offset.operand, ptr %sizes)
  %base.at = getelementptr ptr, ptr %bases, i64 %slot
  %base = load ptr, ptr %base.at
  %pointer = getelementptr i8, ptr %base, i64 %offset
  %pointer.at = getelementptr ptr, ptr %table, i64 %n
  store ptr %pointer, ptr %pointer.at
  %n.next = add i64 %n, 1
  br label %test
done:
  ret void
}
