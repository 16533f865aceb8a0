# frozen_string_literal: true

# Makes the process, with its tests loaded, serve each trial as a fork. warm.py is the other end.
module Flakefix
  module Forks
    class << self
      # In a warm process it returns only in each fork: true, with that trial's plan in place.
      # `runners_seed` and `runners_threads` are the runner's own, and of no use to a trial.
      def serve(runners_seed, runners_threads = [])
        return unless (folder = PLAN['serve'])

        requests, answers = %w[requests answers].map { |name| File.open(File.join(folder, name), 'r+') }
        answers.sync = true
        trap('INT', 'DEFAULT')
        files = open_files
        unless forkable?(files + [requests, answers], runners_threads)
          answers.puts('unforkable')
          sleep # until Ctrl-C, which runs the `at_exit` hooks
        end
        state = [Dir.pwd, files.to_h { |file| [file, file.tap(&:flush).pos] }, pinned_seed(runners_seed)]
        answers.puts("ready #{Process.pid}")
        plan = await_fork(requests, answers)
        [requests, answers].each(&:close)
        resume(plan, *state)
        true
      end

      private

      # Each fork runs the `at_exit` hooks, so this process must not once it has forked.
      def await_fork(requests, answers)
        pid = interrupted = nil
        until interrupted
          plan = requests.gets.chomp
          trap('INT') { pid ? interrupted = true : exit!(1) }
          unless (pid = Process.fork)
            trap('INT', 'DEFAULT')
            return plan
          end
          status = Process.wait2(pid).last
          pid = nil
          answers.puts("ended #{status.exitstatus || -status.termsig}")
        end
        exit!(1)
      end

      # The copy has been reset since the load, and an earlier fork has moved the offsets that it shared.
      def resume(plan, folder, offsets, seed)
        Dir.chdir(folder)
        offsets.each { |file, offset| reopen(file, offset) }
        PLAN.replace(JSON.parse(File.read(plan, encoding: 'UTF-8')))
        Probe.start
        seed ||= PLAN['seed']
        srand(seed) if seed
        ENV.delete('_FLAKEFIX_WARM')
        $_ffx = $_ffx.planned
      end

      def reopen(file, offset)
        flags = File.read("/proc/self/fdinfo/#{file.fileno}")[/^flags:\s*(\d+)/, 1].to_i(8)
        mode = flags & (File::WRONLY | File::RDWR | File::APPEND)
        sync = file.sync
        file.reopen(file.path, mode, external_encoding: file.external_encoding)
        file.sync = sync
        file.pos = offset
      end

      # Ruby seeds each fork anew, which would undo a seed that the project sets as it loads.
      def pinned_seed(runners_seed)
        seed = srand
        seed unless [Surroundings::FIRST_SEED, runners_seed].include?(seed)
      end

      def open_files
        ObjectSpace.each_object(File).select do |file|
          !file.closed? && file.fileno > 2 && file.path && File.file?(file.path) && File.identical?(file, file.path)
        rescue IOError
          false
        end
      end

      def forkable?(files, runners_threads)
        threads = Thread.list - [Thread.current, *runners_threads]
        threads.all? { |each| dispensable?(each) } && disconnect && !shares_more_than?(files)
      rescue StandardError # there is no /proc, or Active Record is of a version that we do not know
        false
      end

      # Rails and Timeout start theirs again in a fork. That of concurrent-ruby 1.1 only frees memory.
      def dispensable?(thread)
        Thread.pass # a new thread marks itself as it starts
        thread.thread_variable_get(:fork_safe) || thread.name == 'Timeout' || thread.inspect.include?('/ruby_thread_local_var.rb')
      end

      # Active Record connects again on demand. But a database in memory would be gone.
      def disconnect
        return true if !defined?(ActiveRecord::Base) || ActiveRecord.autoload?(:Base)

        handler = ActiveRecord::Base.connection_handler
        pools = handler.respond_to?(:each_connection_pool) ? handler.each_connection_pool.to_a : handler.connection_pool_list
        settings = pools.map { |pool| pool.respond_to?(:db_config) ? pool.db_config.configuration_hash : pool.spec.config }
        return false if settings.any? { |each| each[:database].to_s.include?('memory') }

        pools.each(&:disconnect!)
      end

      # A socket, a pipe, a lock, or a file that a C library holds.
      def shares_more_than?(files)
        standard = (0..2).map { |number| File.readlink("/proc/self/fd/#{number}") }
        Dir.children('/proc/self/fd').any? do |number|
          next true if File.read("/proc/self/fdinfo/#{number}").include?("\nlock:")

          target = File.readlink("/proc/self/fd/#{number}")
          harmless = standard.include?(target) || target.match?(%r{\Aanon_inode:\[event(fd|poll)\]|\A/dev/(null|u?random)\z})
          !harmless && files.none? { |file| file.fileno == number.to_i }
        rescue Errno::ENOENT # the listing's own
          false
        end
      end
    end
  end
end
