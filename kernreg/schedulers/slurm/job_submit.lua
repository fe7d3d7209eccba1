-- Written by `kernreg slurm install`, which replaces it. It needs LuaSocket.
-- A site with a hook of its own ends that with dofile("PATH OF THIS FILE"), and its own runs first.

local MODE = @MODE@
local LOWER_MEMORY = @LOWER_MEMORY@
local SOCKET = @SOCKET@
local WAIT = @WAIT@ -- seconds for the whole exchange, during which slurmctld holds its locks
local PAUSE = 10 -- seconds without asking, after the service has made us wait in vain
local MAX_SCRIPT = 256 * 1024
local PENDING, RUNNING = 0, 1
local UNSET = 4294967294

local site_submit, site_modify = slurm_job_submit, slurm_job_modify
local paused_until = 0

-- A number that is set and finite. Slurm has 16, 32 and 64-bit codes for unset and unlimited.
local function given(number)
    if number and number > 0 and number < UNSET and number ~= 65534 and number ~= 65535 then
        return math.floor(number)
    end
end

local function unset(number)
    return number == nil or number == UNSET
end

local function has(text, word)
    return text ~= nil and text:find(word, 1, true) ~= nil
end

-- Slurm reloads only the site's own file, so ours reads its switches anew for every job.
local function switches()
    local file = assert(io.open(debug.getinfo(1, "S").source:sub(2)))
    local mode, lower_memory = file:read(1024):match('MODE = "(.-)"\nlocal LOWER_MEMORY = (%a+)')
    file:close()
    return mode or MODE, mode and lower_memory == "true" or not mode and LOWER_MEMORY
end

-- TIME_LIMIT_90, _80 and _50 are the three highest bits of the lowest byte.
local function mails_on_time(job)
    return (given(job.mail_type) or 0) % 256 >= 32
end

local function clock(minutes)
    return string.format("%d-%02d:%02d:00",
        math.floor(minutes / 1440), math.floor(minutes / 60) % 24, math.floor(minutes) % 60)
end

-- Every byte but letters and digits travels as %XX, so that a job's name is only ever text.
local function form(fields)
    local parts = {}
    for key, value in pairs(fields) do
        local text = type(value) == "number" and string.format("%d", value) or value
        parts[#parts + 1] = key .. "=" .. text:gsub("[^0-9A-Za-z]", function(byte)
            return string.format("%%%02X", byte:byte())
        end)
    end
    return table.concat(parts, "&")
end

-- The minutes and MiB to advise, those to propose to the follower, and how many jobs that rests
-- on; 0 stands for none. Then what else goes into the note.
local function ask(fields, script)
    local socket, unix = require("socket"), require("socket.unix")
    local body = form(fields) .. "\n" .. script
    local deadline = socket.gettime() + WAIT
    local connection = assert((type(unix) == "table" and unix.stream or unix)())
    local function step(method, argument)
        connection:settimeout(math.max(deadline - socket.gettime(), 0), "t")
        return connection[method](connection, argument)
    end
    local ok, problem, reply = step("connect", SOCKET)
    if ok then
        ok, problem = step("send",
            "POST /v1/slurm/submit HTTP/1.0\r\nContent-Length: " .. #body .. "\r\n\r\n" .. body)
    end
    if ok then
        ok, problem, reply = step("receive", 1024) -- a true answer is shorter, and ends in "closed"
    end
    connection:close()
    if problem == "timeout" then
        paused_until = os.time() + PAUSE
    end
    assert(problem == "closed" and reply, problem or "the answer is too long")
    local found = { reply:match("^HTTP/1%.[01] 200 .-\r\n\r\nkernreg advise=(%d+),(%d+) "
        .. "plan=(%d+),(%d+) jobs=(%d+) note=([%w=,]*)\n$") }
    assert(found[1], "the answer is " .. reply:match("^[%w /.]*"):sub(1, 40))
    for i = 1, 5 do
        found[i] = tonumber(found[i])
    end
    return found[1], found[2], found[3], found[4], found[5], found[6]
end

local function partitions_of(job, known)
    local found = {}
    for name in (job.partition or ""):gmatch("[^,]+") do
        if not known[name] then
            return {}
        end
        found[#found + 1] = known[name]
    end
    for _, partition in pairs(job.partition and {} or known) do
        if partition.flag_default == 1 then
            found[1] = partition
        end
    end
    return found
end

-- Whether the script depends on its time limit, on its memory limit, and has steps of fewer CPUs.
local function scan(script)
    local on_time, on_memory, narrow_steps = false, false, false
    for line in script:gmatch("[^\n]+") do
        if line:sub(1, 1) == "#" then
            -- --signal, --stepmgr and --deadline, as far as sbatch lets them be shortened
            on_time = on_time or line:find("^#SBATCH") ~= nil
                and (has(line, "--si") or has(line, "--ste") or has(line, "--dea"))
            on_memory = on_memory or line:find("^#SBATCH") ~= nil
                and (has(line, " -W") or (line .. " "):find("%-%-wait%s") ~= nil)
        else
            on_time = on_time or has(line, "SLURM_JOB_END_TIME") or has(line, "squeue")
                or has(line, "scontrol")
            on_memory = on_memory or has(line, "--mem") or has(line, "SLURM_MEM_PER_")
            narrow_steps = narrow_steps or (has(line, "srun") and (line:find("%s%-[nNc]")
                or has(line, "--ntasks") or has(line, "--nodes") or has(line, "--ex")))
        end
    end
    return on_time, on_memory, narrow_steps
end

-- A request above a partition's limit stays, or giving it back later would get round the limit.
local function own_time(job, partitions)
    local minutes = given(job.time_limit)
    if unset(job.time_limit) and #partitions == 1 then
        minutes = given(partitions[1].default_time) or given(partitions[1].max_time)
    end
    for _, partition in ipairs(partitions) do
        if minutes and minutes > (given(partition.max_time) or minutes) then
            return minutes, false
        end
    end
    return minutes, not (given(job.time_min) or job.reservation or job.environment.SBATCH_SIGNAL
        or mails_on_time(job))
end

-- Above MaxMemPerCPU Slurm adds CPUs, which a smaller request would take away again.
local function own_memory(job, partitions, cpus_on_node)
    local per_cpu = given(job.min_mem_per_cpu)
    local mib = per_cpu or given(job.min_mem_per_node)
    local on_node = per_cpu and per_cpu * cpus_on_node or mib or 0
    for _, partition in ipairs(partitions) do
        if on_node > (given(partition.max_mem_per_node) or on_node)
            or on_node / cpus_on_node > (given(partition.max_mem_per_cpu) or on_node) then
            return mib, per_cpu ~= nil, false
        end
    end
    return mib, per_cpu ~= nil,
        job.shared ~= 0 and not (job.mem_per_tres or job.environment.SBATCH_WAIT)
end

-- Only ever less than the job's own, whatever the service says.
local function below(amount, own)
    return own and amount > 0 and amount < own and amount or nil
end

local function submit(job, known_partitions)
    local script = job.script
    if not script or #script > MAX_SCRIPT or job.cron_job or not unset(job.het_job_offset)
        or has(job.comment, "kernreg:off") or job.environment.KERNREG == "off"
        or has(job.admin_comment, "kernreg:") or os.time() < paused_until then
        return
    end
    local partitions = partitions_of(job, known_partitions)
    if #partitions == 0 then
        return
    end
    local cpus, nodes = given(job.min_cpus) or 1, given(job.min_nodes)
    local minutes, time_is_free = own_time(job, partitions)
    local mib, per_cpu, memory_is_free = own_memory(job, partitions, cpus / (nodes or 1))
    local on_time, on_memory, narrow_steps = scan(script)
    local mode, lower_memory = switches()
    lower_memory = mode == "apply" and lower_memory and memory_is_free and not on_memory and mib
    local names, arguments = {}, {}
    for i, partition in ipairs(partitions) do
        names[i] = partition.name
    end
    for i = 1, lower_memory and job.argc - 1 or 0 do
        arguments[i] = job.argv[i]
    end
    local advice_time, advice_memory, time, memory, jobs, about_script = ask({
        user = job.user_name, account = job.account or job.default_account, name = job.name,
        partition = table.concat(names, ","),
        cpus = cpus, nodes = nodes, tasks = given(job.num_tasks), minutes = minutes,
        [per_cpu and "mib_per_cpu" or "mib_per_node"] = mib,
        step_cpus = narrow_steps and (given(job.cpus_per_task) or 1) or nil,
    }, lower_memory and script .. "\0" .. table.concat(arguments, "\0") or "")
    advice_time, advice_memory = below(advice_time, minutes), below(advice_memory, mib)
    time_is_free = time_is_free and not on_time

    -- Limits are left to the follower, which sees the rest of the job.
    local option, unit = per_cpu and "--mem-per-cpu" or "--mem", per_cpu and "c" or "n"
    local note, advised, told = {}, {}, {}
    if advice_time then
        advised[1] = string.format("--time=%s (you asked for %s)",
            clock(advice_time), clock(minutes))
    end
    if advice_memory then
        advised[#advised + 1] = string.format("%s=%dM (you asked for %dM)",
            option, advice_memory, mib)
    end
    if mode == "apply" and time_is_free and below(time, minutes) then
        note[1] = string.format("asked_time=%d,plan_time=%d", 60 * minutes, 60 * time)
        told[1] = "its time limit may be lowered, so that it starts sooner. That costs you nothing:"
            .. " the limit is raised as needed, up to your own."
    elseif mode == "time-min" and time_is_free and advice_time then
        note[1] = string.format("asked_time=%d,time_min=%d", 60 * minutes, 60 * advice_time)
        told[1] = "set --time-min=" .. clock(advice_time) .. ". To start sooner the job may get"
            .. " only that, and is killed if it needs more."
    end
    if lower_memory and about_script ~= "" then
        note[#note + 1] = about_script
    end
    if lower_memory and below(memory, mib) then
        note[#note + 1] = string.format("asked_memory=%dM%s,plan_memory=%dM%s",
            mib, unit, memory, unit)
        told[#told + 1] = string.format("while it waits it may get %s=%dM, by the earlier runs of"
            .. " this script. If it then fails, %s.", option, memory, has(about_script, "rerun")
            and "it runs again from the start with your own" or "you must submit it again")
    end

    if #note > 0 then
        job.admin_comment = (job.admin_comment and job.admin_comment .. " " or "")
            .. "kernreg:" .. table.concat(note, ",")
    end
    if mode == "time-min" and #note > 0 then
        job.time_min = advice_time
    end
    if #advised > 0 then
        table.insert(told, 1, "jobs like this one fit in " .. table.concat(advised, " and ") .. ".")
    end
    if #note > 0 and #told > (#advised > 0 and 1 or 0) then
        told[#told + 1] = string.format("this rests on about %d job%s. For more, run"
            .. " `kernreg slurm why JOB`; to opt out, add --comment=kernreg:off.",
            jobs, jobs == 1 and "" or "s")
    end
    for _, line in ipairs(told) do
        slurm.log_user("kernreg: %s", line)
    end
end

-- The follower reads this, as a user's change may not touch our note.
local function tell_follower(change, job, word)
    local comment = (change.comment or job.comment or ""):gsub(" ?kernreg:time=%d+", "")
    change.comment = (comment == "" and "" or comment .. " ") .. "kernreg:" .. word
end

-- The follower and the service both write, and an update can be late. If one overwrote a newer
-- note or limit, a job could be left at a lowered limit that nobody knows of.
local function is_stale(change, job, note)
    local new = change.admin_comment:match("kernreg:(%S+)") or note
    local prior = given(change.time_limit) and tonumber(new:match("prior_time=(%d+)"))
    return new ~= note and ((tonumber(new:match("%f[%w_]n=(%d+)")) or math.huge)
        <= (tonumber(note:match("%f[%w_]n=(%d+)")) or 0)
        or prior and given(job.time_limit) and prior ~= 60 * job.time_limit)
end

local function modify(change, job, known_partitions, uid)
    local note = (job.admin_comment or ""):match("kernreg:(%S+)")
    if not note then
        return
    elseif change.admin_comment then -- our own changes come with a new note
        return is_stale(change, job, note) and slurm.ERROR or nil
    end
    local asked, set = tonumber(note:match("asked_time=(%d+)")), note:match("set_time=(%d+)")
    local time_is_ours = asked and tonumber(set) == 60 * job.time_limit
    local wanted, state = given(change.time_limit), job.job_state % 256
    if wanted and unset(change.time_min) and wanted < job.time_min
        and tonumber(note:match("time_min=(%d+)")) == 60 * job.time_min then
        change.time_min = wanted -- or Slurm would refuse the cut
    end
    if state == RUNNING and time_is_ours and uid == job.user_id and wanted
        and wanted >= job.time_limit and 60 * wanted <= asked then
        -- To the user this is a cut, but Slurm would refuse it as a raise. The follower grants it.
        tell_follower(change, job, string.format("time=%d", wanted))
        change.time_limit = job.time_limit
    elseif state == PENDING and (change.partition or change.qos or change.account
        or change.reservation or given(change.min_cpus) or given(change.min_nodes)
        or given(change.num_tasks) or given(change.cpus_per_task)) then
        -- This is no longer the job that we judged, and Slurm must check its own request anew.
        if time_is_ours and unset(change.time_limit) then
            for name in (change.partition or ""):gmatch("[^,]+") do
                local most = known_partitions[name] and given(known_partitions[name].max_time)
                if most and 60 * most < asked then
                    -- It would wait there for ever. With our limit it would start, and be raised.
                    return slurm.ESLURM_INVALID_TIME_LIMIT or slurm.ERROR
                end
            end
            change.time_limit = asked / 60
        end
        local mib, unit = note:match("asked_memory=(%d+)M([nc])")
        local field = unit == "c" and "min_mem_per_cpu" or "min_mem_per_node"
        if mib and job[field] == tonumber(note:match("set_memory=(%d+)"))
            and not (change.min_mem_per_cpu or change.min_mem_per_node) then
            change[field] = tonumber(mib)
        end
        if has(note, "plan_memory") then
            tell_follower(change, job, "off")
        end
    end
    if has(note, "plan_time") and mails_on_time(change) then
        tell_follower(change, job, "off")
    end
end

-- Whatever goes wrong with us, the job goes on as it came.
local function guarded(site, ours)
    return function(...)
        local verdict = slurm.SUCCESS
        if site then
            verdict = site(...)
        end
        if verdict == slurm.SUCCESS or verdict == nil then
            local ok, result = pcall(ours, ...)
            if ok then
                return result or verdict
            end
            slurm.log_info("kernreg left a job as it was: %s", tostring(result))
        end
        return verdict
    end
end

slurm_job_submit = guarded(site_submit, submit)
slurm_job_modify = guarded(site_modify, modify)

return slurm.SUCCESS
