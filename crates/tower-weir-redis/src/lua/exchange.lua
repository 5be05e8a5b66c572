-- One exchange: takes in a member's report, and grants as many of its claims as fit every scope.

local rule = exchange.rule
-- A timer fires late by up to about this. The next call of an even flow makes up for it.
local LATENESS = 20
-- How late a member may come back, and keep its place in line.
local GRACE = 250
local MINUTE = 60000

---@param weight number[]
---@return number
local function size_of(weight)
  return weight[UPFRONT] + weight[FIRM] + weight[EXPECTED]
end

-- Members that wait take turns, call by call. A newcomer's comes right after the next.
---@param head Head
---@param now number
---@return number turn
local function leave_line(head, now)
  local own, first = head.line[MEMBER], huge
  head.line[MEMBER] = nil
  for member, place in pairs(head.line) do
    if place.expires <= now then
      head.line[member] = nil
    elseif place.priority == exchange.priority then
      first = min(first, place.turn)
    end
  end
  if own and own.priority == exchange.priority and own.expires > now then
    return own.turn
  end
  return first == huge and 0 or first + 0.5
end

-- The other members' calls that come before this turn. Room is left for them, so that nobody has
-- to wait for a slow member, or be woken.
---@param head Head
---@param turn number
---@return integer calls
---@return table<string, number> sizes
local function ahead_of(head, turn)
  local all, sizes = 0, {}
  for _, place in pairs(head.line) do
    local calls = place.priority > exchange.priority and place.backlog or 0
    if place.priority == exchange.priority then
      calls = min(place.backlog, max(0, math.ceil(turn - place.turn)))
    end
    all = all + calls
    for id, size in pairs(place.sizes) do
      sizes[id] = (sizes[id] or 0) + calls * size
    end
  end
  return all, sizes
end

-- When a call fits a quota, by the rule of `Gate::fits` in tower-weir, and when at the earliest.
---@param head Head
---@param counter Counter
---@param terms Terms
---@param call number[]
---@param ahead number
---@param now number
---@return number likely `huge` if that depends on what other calls do.
---@return number earliest
local function quota_opening(head, counter, terms, call, ahead, now)
  local falls_to = SHAPES[terms.shape].falls_to
  local others = head.held[terms.id] or WEIGHTLESS
  local all, window = plus(others, call, 1), terms.window
  local generated = others[RATE] * (now + rule.transit) - others[RATE_BY_START]
  generated = max(0, min(generated, others[CEILING], others[RATE] * window))
  local doubt = rule.input_safety * sqrt(all[UPFRONT_VARIANCE])
  local ending = min(generated, call[EXPECTED] + rule.output_safety * sqrt(call[VARIANCE]))
  local to_come = (all[EXPECTED] + rule.output_safety * sqrt(all[VARIANCE])) * min(1, window / rule.duration)
  -- A stream may stay open for hours. Calls that are long overdue are not waited for.
  local is_held = head.calls > 0 and now < (head.booked or head.born) + max(window, MINUTE) + rule.duration * 3
  ---@param more number
  ---@return number
  local function room_for(more)
    local level = terms.size - ahead - call[UPFRONT] - all[FIRM] - more
    -- A call that may not fit even an empty window has that window to itself.
    if level < 0 and (is_held or ahead > 0) then return huge end
    local time = falls_to(counter, terms, floor(max(0, level)))
    return time > 0 and time + rule.transit or 0
  end
  local paced = terms.is_even and counter.paced or 0
  local likely = (terms.shape == 'generated' or not terms.has_twin) and room_for(doubt + generated) or 0
  if terms.shape == 'generated' then return likely, 0 end
  likely = max(
    likely,
    room_for(doubt + ending),
    room_for(to_come) - rule.duration / 2,
    room_for(to_come + generated / 2) - rule.duration * 3
  )
  if terms.is_even and ahead > 0 then
    likely = max(likely, paced + ahead / terms.allowed * window)
  end
  if max(likely, paced) <= now then return 0, 0 end
  local refundable = terms.id:find('^requests') and 0 or others[UPFRONT]
  local earliest = falls_to(counter, terms, max(0, terms.size - call[UPFRONT]) + refundable)
  return max(likely, paced), max(min(earliest, likely), paced)
end

-- Why a claim cannot be granted in this scope, if it cannot.
---@param record Record
---@param claim integer
---@param turn number
---@param now number
---@return { likely: number, earliest: number, counter: integer? }?
local function stop_for(record, claim, turn, now)
  local head, scope = record.head, record.scope
  if scope.kind == 'budget' then
    local terms = scope.counters[1]
    local is_left = record.counters[1].sum + head.held[terms.id][FIRM] < terms.size
    return not is_left and { likely = huge, earliest = 0, counter = 0 } or nil
  end
  local calls_ahead, ahead = ahead_of(head, turn)
  local stop = { likely = head.paused_until, earliest = head.paused_until }
  if head.calls + calls_ahead >= (scope.max_calls or huge) then
    stop.likely = huge
  end
  for index, terms in ipairs(scope.counters) do
    local call = terms.claims[claim]
    -- A call that uses no tokens, such as a listing of models, does not wait for any.
    if size_of(call) > 0 then
      local likely, earliest = quota_opening(head, record.counters[index], terms, call, ahead[terms.id] or 0, now)
      if likely > stop.likely then
        stop.likely, stop.counter = likely, index - 1
      end
      stop.earliest = max(stop.earliest, earliest)
    end
  end
  return stop.likely > now and stop or nil
end

---@param record Record
---@param claim integer
---@param now number
local function book(record, claim, now)
  local holds = { calls = 1, held = {} }
  for index, terms in ipairs(record.scope.counters) do
    local counter, call = record.counters[index], terms.claims[claim]
    holds.held[terms.id] = call
    SHAPES[terms.shape].add(counter, terms, now, call[UPFRONT])
    if terms.is_even then
      local is_on_time = counter.paced and now < counter.paced + LATENESS
      counter.paced = (is_on_time and counter.paced or now) + min(size_of(call) / terms.allowed, MOST_DEBT) * terms.window
    end
  end
  record.head.booked = now
  add_holds(record.head, holds, 1)
  add_holds(record.member, holds, 1)
end

---@param record Record
---@param turn number
---@param granted integer
---@param back_at number
local function join_line(record, turn, granted, back_at)
  local sizes = {}
  for _, terms in ipairs(record.scope.counters) do
    sizes[terms.id] = size_of(terms.claims[min(granted + 1, exchange.claims)])
  end
  record.head.line[MEMBER] = {
    priority = exchange.priority,
    turn = turn + granted,
    backlog = exchange.backlog - granted,
    sizes = sizes,
    expires = back_at + GRACE,
  }
end

-- A threshold is passed only on the way to a new peak, so the fleet raises it once in a window.
---@param counter Counter
---@param terms Terms
---@param now number
---@return number peak
local function peak_of(counter, terms, now)
  local shape = SHAPES[terms.shape]
  local used = shape.used(counter, terms, now)
  if (counter.peak_ends or 0) <= now or used > counter.peak then
    counter.peak, counter.peak_ends = used, shape.ends(counter, terms, now)
  end
  return counter.peak
end

---@param record Record
---@param before number[] Each counter's peak before this exchange.
---@param now number
---@return table
local function standing(record, before, now)
  local head, readings = record.head, {}
  for index, terms in ipairs(record.scope.counters) do
    local counter, all, own = record.counters[index], head.held[terms.id], record.member.held[terms.id]
    local held = all[FIRM] + all[EXPECTED]
    readings[index] = {
      peaks = { before[index], peak_of(counter, terms, now) },
      used = SHAPES[terms.shape].used(counter, terms, now),
      held = held,
      held_by_others = max(0, held - own[FIRM] - own[EXPECTED]),
      outlook = terms.wants_outlook and outlook(counter) or nil,
    }
  end
  return { born = head.born, paused_until = head.paused_until, counters = readings }
end

local time = redis.call('TIME')
local now = time[1] * 1000 + time[2] / 1000
---@type Record[]
local records = {}
local answer = { lost = {}, granted = 0, scopes = {} }
for index, scope in ipairs(exchange.scopes) do
  local record = load(KEYS[index], scope, now)
  -- A member that has given up on this exchange has made a later one.
  if scope.number <= record.member.number then
    return redis.error_reply('ERR this exchange has been overtaken')
  end
  if scope.born and scope.born ~= record.head.born then
    table.insert(answer.lost, index - 1)
  end
  records[index], now = record, max(now, record.head.at)
end
answer.now = now
if #answer.lost > 0 then
  return cmsgpack.pack(answer)
end

local before, turns = {}, {}
for index, record in ipairs(records) do
  before[index], turns[index] = {}, leave_line(record.head, now)
  for place, terms in ipairs(record.scope.counters) do
    SHAPES[terms.shape].advance(record.counters[place], terms, now)
    before[index][place] = peak_of(record.counters[place], terms, now)
  end
  report(record, now)
end

-- A member stands in a scope's line only if the scopes before it have room.
local lines = #records
while answer.granted < exchange.claims and not answer.stop do
  for index, record in ipairs(records) do
    answer.stop = stop_for(record, answer.granted + 1, turns[index] + answer.granted, now)
    if answer.stop then
      answer.stop.scope, lines = index - 1, index
      break
    end
  end
  if not answer.stop then
    answer.granted = answer.granted + 1
    for _, record in ipairs(records) do
      book(record, answer.granted, now)
    end
  end
end

local back_at = min(now + TICK, answer.stop and answer.stop.likely or now)
if answer.stop and answer.stop.likely == huge then
  answer.stop.likely, back_at = nil, now + GRACE
end
for index, record in ipairs(records) do
  if index <= lines and exchange.backlog > answer.granted then
    join_line(record, turns[index], answer.granted, back_at)
  end
  answer.scopes[index] = standing(record, before[index], now)
  save(record, now)
end
return cmsgpack.pack(answer)
