-- A task's limits are a JSON array of {name, concurrency, rate, per, ordered, by, by_default, cost, cost_default}.

-- The job's value for each limit's `by` argument.
create function jobkeep._key_texts(limits jsonb, args json) returns text[] language plpgsql immutable as $$
declare
    texts text[];
begin
    for i in 0 .. jsonb_array_length(limits) - 1 loop
        texts[i + 1] := case when limits->i ? 'by'
            then coalesce(coalesce((args->(limits->i->>'by'))::jsonb, limits->i->'by_default') #>> '{}', 'null')
            else '' end;
    end loop;
    return texts;
end $$;

create function jobkeep._gate_id(task text, queue text, rank integer, limits jsonb, args json) returns uuid
language sql stable as $$
    select jobkeep._hash((array[task, queue, rank::text] || jobkeep._key_texts(limits, args))::text)
$$;

create function jobkeep._cost(spec jsonb, args json) returns numeric language sql immutable as $$
    select case when not spec ? 'cost' then 1
        when json_typeof(args->(spec->>'cost')) = 'number' then greatest((args->>(spec->>'cost'))::numeric, 0)
        else coalesce((spec->'cost_default')::numeric, 1) end
$$;

-- Puts ready jobs, which the caller has locked, behind their gates.
create function jobkeep._hold(job_ids bigint[]) returns void language plpgsql as $$
begin
    with held as (
        update jobkeep.job set state = 'held', gate = jobkeep._gate_id(
            task, queue, rank, (select limits from jobkeep.task t where t.name = job.task), args)
        where id = any(job_ids)
        returning task, gate, id
    )
    insert into jobkeep.gate_arrival select task, gate, min(id) from held group by task, gate;
end $$;

-- Opens the gates that got new jobs, and those whose time has come.
create function jobkeep._open_gates(tasks text[]) returns void language plpgsql as $$
declare
    arrival record;
    sample record;
begin
    for arrival in
        with taken as (
            delete from jobkeep.gate_arrival where ctid = any(array(
                select ctid from jobkeep.gate_arrival where task = any(tasks) limit 2000))
            returning *
        )
        select task, gate, min(head) as head, (select limits from jobkeep.task where name = taken.task)
        from taken group by task, gate
    loop
        update jobkeep.gate set head = least(head, arrival.head), blocked_on = null, opens_at = null
        where id = arrival.gate;
        continue when found;
        select id, queue, rank, args into sample from jobkeep.job where gate = arrival.gate order by gate, id limit 1;
        continue when not found;
        if arrival.limits is null
            or arrival.gate <> jobkeep._gate_id(arrival.task, sample.queue, sample.rank, arrival.limits, sample.args)
        then
            perform jobkeep._dissolve_gate(arrival.task, arrival.gate);
            continue;
        end if;
        insert into jobkeep.gate (id, task, queue, rank, keys, key_texts, ordered_key, head)
        select arrival.gate, arrival.task, sample.queue, sample.rank, array_agg(key order by place),
            array_agg(key_text order by place), (array_agg(key) filter (where spec ? 'ordered'))[1], sample.id
        from rows from (jsonb_array_elements(arrival.limits), unnest(jobkeep._key_texts(arrival.limits, sample.args)))
                with ordinality as l (spec, key_text, place),
            jobkeep._key(spec->>'name', key_text) as key;
    end loop;
    update jobkeep.gate set blocked_on = null, opens_at = null where opens_at <= (select clock_timestamp());
end $$;

-- Frees jobs that were held under limits which have since changed. The next claim sorts them again.
create function jobkeep._dissolve_gate(task_name text, gate_id uuid) returns void language plpgsql as $$
begin
    update jobkeep.job set state = 'ready', gate = null
    where id = any(array(select id from jobkeep.job where gate = gate_id for no key update skip locked));
    insert into jobkeep.gate_arrival select task_name, gate, id from jobkeep.job where gate = gate_id limit 1;
    perform jobkeep._notify_all();
end $$;

-- A key's row, with uses that have left the rate window taken off.
create function jobkeep._current_key(key_id uuid, spec jsonb, key_text text) returns jobkeep.limit_key
language plpgsql as $$
declare
    k jobkeep.limit_key;
    expired numeric;
begin
    select * into k from jobkeep.limit_key where id = key_id;
    if not found then
        insert into jobkeep.limit_key (id, name, key) values (key_id, spec->>'name', key_text) returning * into k;
    elsif k.used > 0 then
        with gone as (
            delete from jobkeep.limit_use where key = key_id and expires_at <= (select clock_timestamp())
            returning cost
        )
        select sum(cost) into expired from gone;
        if expired > 0 then
            update jobkeep.limit_key set used = used - expired where id = key_id returning * into k;
        end if;
    end if;
    k.concurrency := coalesce(k.concurrency, (spec->'concurrency')::numeric);
    k.rate := coalesce(k.rate, (spec->'rate')::numeric);
    return k;
end $$;

-- Takes up to `most` jobs from one gate, as far as all its limits allow, and books them.
-- `blocker` is the limit (from 1) that refused the next job, and `retry_at` when time alone will free it.
create function jobkeep._pass_gate(g jobkeep.gate, limits jsonb, most integer, before_id bigint,
    inout room_bytes bigint, out ids bigint[], out slots jsonb[], out blocker integer, out retry_at timestamptz,
    out suspect boolean)
language plpgsql as $$
declare
    n integer := cardinality(g.keys);
    keys jobkeep.limit_key[];
    k jobkeep.limit_key;
    taken numeric[] := array_fill(0, array[n]);
    costs numeric[];
    job_slots jsonb;
    weighted boolean := limits @? '$[*].cost';
    j record;
    next_head bigint;
begin
    for i in 1 .. n loop
        keys[i] := jobkeep._current_key(g.keys[i], limits->(i - 1), g.key_texts[i]);
    end loop;

    <<jobs>>
    for j in
        select id, size, case when weighted then args end as args,
            jobkeep._is_suspect(crashes, crashes_forgiven, solo_crashes) as suspect
        from jobkeep.job where gate = g.id and id >= g.head order by gate, id limit most + 100
    loop
        if coalesce(cardinality(ids), 0) >= most or j.id > before_id or room_bytes <= 0 or suspect then
            next_head := coalesce(next_head, j.id);
            exit;
        end if;
        for i in 1 .. n loop
            k := keys[i];
            costs[i] := case when weighted then jobkeep._cost(limits->(i - 1), j.args) else 1 end;
            -- A job that outweighs the whole limit passes when the key is unused, or it never would.
            if k.held_until > clock_timestamp() then
                blocker := i;
                retry_at := k.held_until;
            elsif k.running + taken[i] + costs[i] > k.concurrency and (k.running + taken[i] > 0 or k.concurrency = 0) then
                blocker := i;
            elsif k.used + taken[i] + costs[i] > k.rate and (k.used + taken[i] > 0 or k.rate = 0) then
                blocker := i;
                retry_at := coalesce(
                    (select expires_at from jobkeep.limit_use where key = k.id order by key, expires_at limit 1),
                    clock_timestamp() + jobkeep._seconds((limits->(i - 1)->'per')::float8));
            elsif k.id = g.ordered_key then
                if k.holder is not null and k.holder <> j.id then
                    -- A holder that is back for its retry may stand behind a job that committed late.
                    if (select gate = g.id and id > j.id from jobkeep.job where id = k.holder) then
                        next_head := coalesce(next_head, j.id);
                        continue jobs;
                    end if;
                    blocker := i;
                elsif k.holder is null and (next_head is not null or exists (
                    select from jobkeep.gate where ordered_key = k.id and head < j.id and id <> g.id))
                then
                    blocker := i;
                    retry_at := clock_timestamp() + interval '0.5 seconds';
                end if;
            end if;
            if blocker is not null then
                next_head := coalesce(next_head, j.id);
                exit jobs;
            end if;
        end loop;

        perform from jobkeep.job where id = j.id and (gate = g.id) is true for update skip locked;
        if not found then
            next_head := coalesce(next_head, j.id);
            continue;
        end if;
        job_slots := '{}';
        for i in 1 .. n loop
            taken[i] := taken[i] + costs[i];
            job_slots := job_slots || jsonb_build_object(g.keys[i], costs[i]);
            if g.keys[i] = g.ordered_key then
                keys[i].holder := j.id;
            end if;
        end loop;
        ids := array_append(ids, j.id);
        slots := array_append(slots, job_slots);
        room_bytes := room_bytes - j.size;
        suspect := j.suspect;
    end loop;

    if ids is not null then
        for i in 1 .. n loop
            k := keys[i];
            update jobkeep.limit_key
            set running = running + taken[i], holder = k.holder,
                used = used + case when k.rate is null then 0 else taken[i] end
            where id = k.id;
            if k.rate is not null then
                insert into jobkeep.limit_use
                values (k.id, clock_timestamp() + jobkeep._seconds((limits->(i - 1)->'per')::float8), taken[i]);
            end if;
        end loop;
    end if;

    if next_head is null then
        delete from jobkeep.gate where id = g.id;
    -- A limit without `by` can stop any number of gates, so they stay open and are passed over instead.
    elsif limits->(blocker - 1) ? 'by' or ids is not null or next_head <> g.head then
        update jobkeep.gate
        set head = next_head, turn = case when ids is null then turn else nextval('jobkeep.gate_turn') end,
            blocked_on = case when limits->(blocker - 1) ? 'by' then g.keys[blocker] end,
            opens_at = case when limits->(blocker - 1) ? 'by' then retry_at end
        where id = g.id;
    end if;
end $$;

-- Picks held jobs of one queue that come before (before_rank, before_id). Gates take turns, so one
-- key's backlog does not delay another key. `wake_at` is when a rate or a hold will allow more.
create function jobkeep._pick_held(queue_name text, tasks text[], most integer, before_rank integer,
    before_id bigint, inout room_bytes bigint, out ids bigint[], out slots jsonb[], out wake_at timestamptz,
    out suspect boolean)
language plpgsql as $$
declare
    gates jobkeep.gate[];
    g jobkeep.gate;
    limits jsonb;
    passed record;
    share integer;
    full_keys uuid[] := '{}';
    fruitless uuid[] := '{}';
    visits integer := 0;
begin
    loop
        gates := array(
            select gate from unnest(tasks) t, lateral (
                select gate from jobkeep.gate
                where queue = queue_name and task = t and blocked_on is null and rank <= before_rank
                    and (rank < before_rank or head < before_id) and id <> all(fruitless)
                order by rank, turn, head limit most) open_gates
            order by (gate).rank, (gate).turn, (gate).head limit most);
        exit when gates = '{}';
        share := ceil(most::float8 / (select count(*) from unnest(gates) where rank = (gates[1]).rank));
        foreach g in array gates loop
            exit when g.rank <> (gates[1]).rank;
            -- The gate whose turn it is keeps its place, or light jobs would starve a heavy one.
            if g.keys && full_keys then
                tasks := array_remove(tasks, g.task);
                continue;
            end if;
            select t.limits into limits from jobkeep.task t where name = g.task;
            passed := jobkeep._pass_gate(g, limits, least(share, most),
                case when g.rank = before_rank then before_id end, room_bytes);
            ids := ids || passed.ids;
            slots := slots || passed.slots;
            room_bytes := passed.room_bytes;
            suspect := passed.suspect;
            most := most - coalesce(cardinality(passed.ids), 0);
            wake_at := least(wake_at, passed.retry_at);
            if not limits->(passed.blocker - 1) ? 'by' and g.keys[passed.blocker] is distinct from g.ordered_key then
                full_keys := full_keys || g.keys[passed.blocker];
                tasks := array_remove(tasks, g.task);
            elsif passed.ids is null then
                fruitless := fruitless || g.id;
                visits := visits + 1;
            end if;
            if most = 0 or room_bytes <= 0 or suspect then
                return;
            elsif visits >= 500 then
                wake_at := clock_timestamp();
                return;
            end if;
        end loop;
    end loop;
end $$;

create function jobkeep._release_slots(endings jobkeep._ending[], stopped bigint[]) returns void
language plpgsql as $$
declare
    slot record;
    freed uuid[];
begin
    for slot in
        select key::uuid, sum(value::numeric) as cost from unnest(endings) e, jsonb_each(e.slots) group by key
    loop
        update jobkeep.limit_key set running = running - slot.cost where id = slot.key;
        freed := array_append(freed, slot.key);
    end loop;
    with released as (update jobkeep.limit_key set holder = null where holder = any(stopped) returning id)
    select freed || array_agg(id) into freed from released;
    if freed is not null then
        update jobkeep.gate set blocked_on = null, opens_at = null where blocked_on = any(freed);
    end if;
end $$;

-- Changes one key at run time. Only the fields that the request has are touched; null resets one.
create function jobkeep._set_limit(request jsonb) returns json language plpgsql as $$
declare
    key_text text := coalesce(request->'key' #>> '{}', case when request ? 'key' then 'null' else '' end);
    key_id uuid := jobkeep._key(request->>'name', key_text);
begin
    perform jobkeep._coordinate();
    perform jobkeep._current_key(key_id, request - 'concurrency' - 'rate', key_text);
    update jobkeep.limit_key set
        concurrency = case when request ? 'concurrency' then (request->>'concurrency')::numeric else concurrency end,
        rate = case when request ? 'rate' then (request->>'rate')::numeric else rate end,
        held_until = case when not request ? 'hold' then held_until when request->>'hold' is not null
            then greatest(held_until, clock_timestamp() + jobkeep._seconds((request->>'hold')::float8)) end
    where id = key_id;
    update jobkeep.gate set blocked_on = null, opens_at = null where blocked_on = key_id;
    perform jobkeep._notify_all();
    return 'null';
end $$;
