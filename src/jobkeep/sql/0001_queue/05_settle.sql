-- Applies all that follows from jobs stopping: limit slots, bundle counters, `then`, dependent jobs.
-- `targets` are waiting jobs and bundles to look at as well.
create function jobkeep._settle(endings jobkeep._ending[], targets bigint[] default null) returns void
language plpgsql as $$
declare
    stopped bigint[];
    closed bigint[];
    waiting bigint[];
begin
    perform jobkeep._coordinate();
    if targets is not null then
        closed := jobkeep._close_bundles(targets);
        waiting := jobkeep._watch_targets(targets);
    end if;
    -- A cancelled dependent is an ending too, and chains of them can be long.
    loop
        if endings is not null then
            stopped := array(select id from unnest(endings) where state <> 'ready');
            perform jobkeep._release_slots(endings, stopped);
            closed := closed || jobkeep._count_members(endings);
        end if;
        with resolved as (
            update jobkeep.dependency set outcome = jobkeep._outcome(target)
            where target = any(stopped || closed) and (outcome is null) is true
            returning job_id
        )
        select waiting || array_agg(distinct job_id) into waiting from resolved;
        exit when waiting is null;
        endings := jobkeep._release_waiting(waiting);
        exit when endings is null;
        closed := null;
        waiting := null;
    end loop;
end $$;

-- How a job or bundle stopped, or null if it has not. One that is gone counts as cancelled.
create function jobkeep._outcome(target bigint) returns jobkeep.state language plpgsql stable as $$
declare
    outcome jobkeep.state;
begin
    select state into outcome from jobkeep.history where id = target;
    if found or exists (select from jobkeep.job where id = target) then
        return outcome;
    end if;
    select case when finished_at is null then null when succeeded = total then 'succeeded' else 'failed' end
    into outcome from jobkeep.bundle where id = target;
    return case when found then outcome else 'cancelled' end;
end $$;

-- Makes sure that what these jobs wait for has either stopped or will be settled when it does.
-- Done here and not at enqueue, since the caller's snapshot may be old.
create function jobkeep._watch_targets(job_ids bigint[]) returns bigint[] language plpgsql as $$
declare
    targets bigint[] := array(select distinct target from jobkeep.dependency where job_id = any(job_ids));
begin
    update jobkeep.job set watched = true where id = any(array(
        select id from jobkeep.job where id = any(targets) and watched is null for no key update skip locked));
    with looked_at as (
        update jobkeep.dependency set outcome = jobkeep._outcome(target)
        where job_id = any(job_ids) and (outcome is null) is true
        returning job_id, target, outcome
    )
    insert into jobkeep.chore (target)
    select distinct job_id from looked_at
    where outcome is null and (select watched is null from jobkeep.job where id = target);
    return job_ids;
end $$;

-- Readies the jobs that have nothing left to wait for, and cancels those that waited in vain.
create function jobkeep._release_waiting(job_ids bigint[]) returns jobkeep._ending[] language plpgsql as $$
declare
    j record;
    doomed bigint[];
    queues text[];
begin
    for j in
        select * from (
            select id, queue, attempt,
                case when runs_after_failure is null then (
                    select target from jobkeep.dependency where job_id = job.id
                        and outcome is distinct from 'succeeded' and outcome > 'succeeded'
                    order by outcome limit 1) end as failed_target,
                (select true from jobkeep.dependency where job_id = job.id
                    and outcome is distinct from 'succeeded' and outcome is null
                    order by outcome limit 1) as unmet
            from jobkeep.job where id = any(job_ids) and (state = 'waiting') is true
            offset 0
        ) candidates
        where failed_target is not null or unmet is null
        order by id
    loop
        perform from jobkeep.job where id = j.id for update skip locked;
        if not found then
            insert into jobkeep.chore (target) values (j.id);
        elsif j.failed_target is not null then
            perform jobkeep._blame(j.id, j.failed_target);
            doomed := array_append(doomed, j.id);
        else
            update jobkeep.job
            set state = case when run_at > clock_timestamp() then 'scheduled' else 'ready' end::jobkeep.state
            where id = j.id;
            if queues is null or j.queue <> all(queues) then
                queues := array_append(queues, j.queue);
            end if;
        end if;
    end loop;
    perform jobkeep._notify(queues);
    return case when doomed is not null then jobkeep._finish(doomed, 'cancelled') end;
end $$;

create function jobkeep._blame(job_id bigint, target bigint) returns void language sql as $$
    update jobkeep.job set errors = jobkeep._with_error(errors, jobkeep._error('DependencyFailed',
        format('it waited for job or bundle %s, which failed, was cancelled or is gone', target)), attempt)
    where id = job_id
$$;

-- True if there may be more to do.
create function jobkeep._do_chores() returns boolean language plpgsql as $$
declare
    endings jobkeep._ending[];
    targets bigint[];
    taken integer;
begin
    perform jobkeep._coordinate();
    with done as (
        delete from jobkeep.chore where id = any(array(select id from jobkeep.chore order by id limit 2000))
        returning *
    )
    select array_agg(ending) filter (where target is null),
        array_agg(distinct target) filter (where target is not null), count(*)
    into endings, targets, taken from done;
    if taken > 0 then
        perform jobkeep._settle(endings, targets);
    end if;
    return taken = 2000;
end $$;
