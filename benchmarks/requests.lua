-- For wrk: posts the lines of a file in turn, and ends with one line of JSON.
local bodies, at, pause = {}, 0, 0

function init(args)
  pause = tonumber(args[2])
  if pause > 0 then
    delay = function() return pause end
  end
  for line in io.lines(args[1]) do
    bodies[#bodies + 1] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, line)
  end
end

function request()
  at = at % #bodies + 1
  return bodies[at]
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"answered": %.0f, "refused": %d, "lost": %d, "p50": %.1f, "p99": %.1f}',
    (summary.requests - errors.status) / summary.duration * 1e6, errors.status,
    errors.connect + errors.read + errors.write + errors.timeout,
    latency:percentile(50) / 1000, latency:percentile(99) / 1000))
end
