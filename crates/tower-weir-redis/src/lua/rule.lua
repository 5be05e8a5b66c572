-- The rule by which a call fits a quota. `admission/rule.rs` in tower-weir explains it, and this
-- follows that file step by step. A test runs both on the same histories. Change them together.

local MINUTE = 60000
-- A long call is taken to end within this many mean durations.
local LONG_CALL = 3

---@class QuotaView One quota, as the rule sees it.
---@field terms Terms
---@field spent Counter With each output counted from the end of its call.
---@field spent_as_generated Counter With each output counted from when it was generated.
---@field in_flight number[]? The sum of the calls in flight, if there are any.
---@field last_booked number When the last of them was admitted.
---@field ahead number Room that is left for other members' calls, which are ahead of this one.

-- When a call fits beside `in_flight`. `huge` if it does not fit even an empty window then.
---@param quota QuotaView
---@param in_flight number[]?
---@param call number[]
---@param now number
---@return number
local function fit_beside(quota, in_flight, call, now)
  local rule, terms = exchange.terms, quota.terms
  local others = in_flight or WEIGHTLESS
  local all = plus(others, call, 1)

  -- When the call's input, all fixed holds and `margin` fit beside what `spent` still counts.
  ---@param spent Counter
  ---@param margin number
  ---@return number
  local function room_for(spent, margin)
    local level = terms.size - quota.ahead - call[UPFRONT] - all[FIXED_HOLD] - margin
    -- A call that may not fit even an empty window has that window to itself.
    if level < 0 and (in_flight or quota.ahead > 0) then return huge end
    local time = KINDS[terms.kind].falls_to(spent, terms, floor(max(0, level)))
    return time > 0 and time + rule.transit or 0
  end

  -- 1. The provider checks the call against all that it has charged when the call arrives.
  local input_error = rule.input_safety * sqrt(all[UPFRONT_VARIANCE])
  local generated = others[OUTPUT_RATE] * (now + rule.transit) - others[RATE_TIMES_START]
  generated = max(0, min(generated, others[OUTPUT_CEILING], others[OUTPUT_RATE] * terms.window))
  local one_output = call[OUTPUT_MEAN] + rule.output_safety * sqrt(call[OUTPUT_VARIANCE])
  local if_charged_at_end = room_for(quota.spent, input_error + min(generated, one_output))
  local if_charged_as_generated = room_for(quota.spent_as_generated, input_error + generated)

  -- 2. Of calls that outlast the window, only one window's worth of output counts at a time.
  local outputs = all[OUTPUT_MEAN] + rule.output_safety * sqrt(all[OUTPUT_VARIANCE])
  local to_come = outputs * min(1, terms.window / rule.duration)
  local usual_calls = room_for(quota.spent, to_come) - rule.duration / 2

  -- 3. The calls that last longest turn out the largest, and have the most time.
  local long_calls = room_for(quota.spent, to_come + generated / 2) - rule.duration * LONG_CALL

  return max(if_charged_at_end, if_charged_as_generated, usual_calls, long_calls)
end

-- When a call fits. `huge` while the calls in flight hold the room, since any of them may end.
---@param quota QuotaView
---@param call number[]
---@param now number
---@return number
local function fit(quota, call, now)
  local time = fit_beside(quota, quota.in_flight, call, now)
  if time < huge then return time end
  -- A stream may stay open for hours, and must not shut the lane for that long. So once the calls
  -- in flight are long overdue, what they hold is ignored.
  local overdue = quota.last_booked + max(quota.terms.window, MINUTE) + exchange.terms.duration * LONG_CALL
  time = max(overdue, fit_beside(quota, nil, call, now))
  return time <= now and time or huge
end

-- The soonest that the call could fit, even if every call in flight were refunded in full.
---@param quota QuotaView
---@param call number[]
---@return number
local function earliest_fit(quota, call)
  local terms = quota.terms
  local refund = quota.in_flight and not terms.id:find('^requests') and quota.in_flight[UPFRONT] or 0
  return KINDS[terms.kind].falls_to(quota.spent, terms, floor(max(0, terms.size - call[UPFRONT]) + refund))
end

