// `baton run --inputs`: scores a folder, on one process or on many MPI ranks.
//
// Rank 0 lists the items. The ranks then share the check for which are done, and pull the rest from one work queue.
// Each rank is a pipeline of three stages: while the model runs, one thread reads the next input and another writes the
// last result. Every rank must make the same `all_gather` calls in the same order, or the job hangs.
#include <unistd.h>

#include <future>
#include <sstream>

#include "core/clock.hpp"
#include "core/files.hpp"
#include "core/hash.hpp"
#include "files/port_files.hpp"
#include "ranks/placement.hpp"
#include "result_folder.hpp"
#include "routing/router.hpp"

namespace baton::cli {
namespace {

/// A digest of the precision, the model's file and its weights, as they are on disk now.
std::string digest_of_model(const std::filesystem::path& path, Precision precision) {
  constexpr int64_t piece = 1 << 20;
  std::string all{to_string(precision)};
  const auto add = [&](const InputFile& file) {
    for (int64_t at = 0; at < file.size(); at += piece) all = digest(file.read(at, piece).append(all));
  };
  for (const std::string& file : files_of_model(path)) add(InputFile{file});
  return all;
}

/// Serialises items for the other ranks. The separator is a slash, which no file name contains.
std::string packed(const std::vector<Item>& items) {
  std::string text;
  for (const Item& item : items) text += formatted("{}/{}/{}/", item.name, item.stem, item.receipt);
  return text;
}

std::vector<Item> unpacked(const std::string& text) {
  std::istringstream stream{text};
  std::vector<Item> items;
  const auto read = [&](std::string& field) { return static_cast<bool>(std::getline(stream, field, '/')); };
  for (Item item; read(item.name) && read(item.stem) && read(item.receipt);) items.push_back(item);
  return items;
}

/// One unsupported input may just be past a limit. This many, before any has run, point to the model or a flag.
constexpr int most_unsupported = 20;

struct ItemError {
  std::string reason;
  bool is_bad_input;
  bool is_unsupported;
};

/// Runs `action`, and returns an error that concerns only this item. A DeviceError ends the job.
std::optional<ItemError> error_of_item(const std::function<void()>& action) {
  try {
    action();
    return std::nullopt;
  } catch (const DeviceError&) {
    throw;
  } catch (const Error& error) {
    return ItemError{.reason = error.what(),
                     .is_bad_input = status_for(error) == bad_usage,
                     .is_unsupported = dynamic_cast<const Unsupported*>(&error) != nullptr};
  }
}

class Scorer {
 public:
  Scorer(const Request& request, Ranks& ranks)
      : request_(request), ranks_(ranks), device_(place_rank(ranks, request)), options_(graph_options_of(request)) {}

  int run() {
    const double start = now_seconds();
    const std::string model_digest = agree_on_model();
    const bool shares_tuning = ranks_.size() > 1 && options_.tuning.value_or(default_tuning()) != Tuning::off;
    Graph model = load_with(shares_tuning ? std::optional{Tuning::off} : options_.tuning);
    const InputFolder inputs{model, request_.input_folder};
    ResultFolder results{model, model_digest, inputs, request_.output_dir, ranks_.rank()};
    list_missing(inputs, results);
    bool has_tuned = false;
    if (shares_tuning && !items_.empty()) {
      model.clear();
      has_tuned =
          tune_once_for_each_kind(ranks_, device_, [&] { run_first_good_item(inputs, load_with(Tuning::measure)); });
      model = load_with(options_.tuning);
    }
    if (digest_of_model(model_path(), options_.precision) != model_digest)
      fail<Error>("{} changed while the job was starting. Run it again", in_quotes(model_path()));
    score(inputs, model, results);
    const Json own{{"rank", {{"device", device_.id()}, {"tuned", has_tuned}, {"scored", scored_}}},
                   {"failures", failures_},
                   {"blames_inputs", blames_inputs_}};
    return report(ranks_.all_gather(json_text(own)), now_seconds() - start);
  }

 private:
  struct Prefetched {
    int64_t number;
    Tensors inputs;
    std::optional<ItemError> error;
  };

  const std::string& model_path() const { return request_.subject.front(); }

  /// The same path may lead to another file on another machine.
  std::string agree_on_model() const {
    std::string own = digest_of_model(model_path(), options_.precision);
    if (ranks_.all_gather(own).front() != own)
      fail("{} is not the model and precision that rank 0 has", in_quotes(model_path()));
    return own;
  }

  Graph load_with(std::optional<Tuning> tuning) const {
    GraphOptions options = options_;
    options.tuning = tuning;
    return load(model_path(), device_, options);
  }

  void list_missing(const InputFolder& inputs, ResultFolder& results) {
    InputFolder::Listing listing;
    if (ranks_.rank() == 0) {
      listing = inputs.list(request_.output_dir);
      results.protect(files_of_model(model_path()), listing.items);
      results.claim(listing.items);
      passed_over_ = std::move(listing.others);
      if (!passed_over_.empty())
        print_to_stderr("baton: passing over what is no input: {}\n", first_and_more(passed_over_));
    }
    const std::vector<Item> all = unpacked(ranks_.all_gather(packed(listing.items)).front());
    // The ranks verify the items round-robin, and each reports one letter for each: d for done, m for missing.
    const std::size_t size = ranks_.size();
    std::string own;
    for (std::size_t i = ranks_.rank(); i < all.size(); i += size) own += results.verify(all[i]) ? 'd' : 'm';
    const std::vector<std::string> verdicts = ranks_.all_gather(own);
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (verdicts[i % size][i / size] == 'm') items_.push_back(all[i]);
    }
    done_before_ = all.size() - items_.size();
  }

  /// Runs the items in order until one succeeds. In a new job it throws if too many are unsupported before that. The
  /// outcome depends only on the items' order, so every rank would reach the same one.
  void run_first_good_item(const InputFolder& inputs, const Graph& model) const {
    int refusals = 0;
    for (const Item& item : items_) {
      const std::optional<ItemError> error = error_of_item([&] { model.run(inputs.read(item)); });
      if (!error) return;
      if (error->is_unsupported && done_before_ == 0 && ++refusals == most_unsupported)
        fail<Unsupported>("{} inputs were refused before one ran, so the rest are not tried: {}", refusals,
                          error->reason);
    }
  }

  void score(const InputFolder& inputs, const Graph& model, const ResultFolder& results) {
    const auto count = std::ssize(items_);
    const auto take = [&] {
      Prefetched current{ranks_.next_item()};
      if (current.number < count)
        current.error = error_of_item([&] { current.inputs = inputs.read(items_[current.number]); });
      return current;
    };
    ranks_.start_work_queue(count);
    std::future<void> writing;
    for (Prefetched current = take(); current.number < count;) {
      show_progress(current.number);
      std::future<Prefetched> next = std::async(std::launch::async, take);
      const Item& item = items_[current.number];
      Tensors outputs;
      if (!current.error) current.error = error_of_item([&] { outputs = model.run(current.inputs); });
      if (writing.valid()) writing.get();
      if (current.error) {
        note_failure(item.name, *current.error);
        if (done_before_ == 0 && scored_ == 0 && current.error->is_unsupported && ++refusals_ == most_unsupported)
          run_first_good_item(inputs, model);
      } else {
        writing = std::async(std::launch::async, &ResultFolder::write, &results, item, std::move(current.inputs),
                             std::move(outputs));
        ++scored_;
      }
      current = next.get();
    }
    if (writing.valid()) writing.get();
    if (count > 0) show_progress(count);
  }

  /// Items are handed out in order, so an item's number shows the progress of the whole job.
  void show_progress(int64_t done) {
    constexpr double interval = 0.1;
    if (ranks_.rank() != 0 || (done < std::ssize(items_) && now_seconds() < last_shown_ + interval)) return;
    last_shown_ = now_seconds();
    draw_progress_bar(done, std::ssize(items_), "inputs");
  }

  void note_failure(const std::string& item, const ItemError& error) {
    const char* const over_the_bar = isatty(STDERR_FILENO) != 0 ? "\r" : "";
    print_to_stderr("{}baton: input {} failed: {}\n", over_the_bar, in_quotes(item), error.reason);
    failures_.push_back({{"input", item}, {"reason", error.reason}});
    blames_inputs_ &= error.is_bad_input;
  }

  int report(const std::vector<std::string>& summaries, double seconds) const {
    Json all{{"scored", 0},
             {"done_before", done_before_},
             {"failures", Json::array()},
             {"passed_over", passed_over_},
             {"microseconds", seconds * 1e6}};
    bool blames_inputs = true;
    for (const std::string& text : summaries) {
      const Json summary = Json::parse(text);
      all["scored"] = all["scored"].get<int64_t>() + summary["rank"]["scored"].get<int64_t>();
      for (const Json& failure : summary["failures"]) all["failures"].push_back(failure);
      all["ranks"].push_back(summary["rank"]);
      blames_inputs &= summary["blames_inputs"].get<bool>();
    }
    if (ranks_.rank() == 0 && request_.json) {
      print_json(all);
    } else if (ranks_.rank() == 0) {
      print("Scored {} in {}{}. {} {} done before, and {} failed.\n", counted(all["scored"], "input", "inputs"),
            format_seconds(seconds), ranks_.size() > 1 ? formatted(", on {} ranks", ranks_.size()) : "", done_before_,
            done_before_ == 1 ? "was" : "were", all["failures"].size());
    }
    if (all["failures"].empty()) return 0;
    return blames_inputs ? bad_usage : failed;
  }

  const Request& request_;
  Ranks& ranks_;
  Device device_;
  GraphOptions options_;
  std::vector<Item> items_;  ///< Those that are not done.
  std::size_t done_before_ = 0;
  std::vector<std::string> passed_over_;  ///< On rank 0.
  bool blames_inputs_ = true;             ///< Every failure was caused by a bad input.
  int64_t scored_ = 0;
  int64_t refusals_ = 0;
  Json failures_ = Json::array();
  double last_shown_ = 0;
};

}  // namespace

int score_folder(const Request& request) {
  const std::unique_ptr<Ranks> ranks = join_ranks();
  try {
    return Scorer{request, *ranks}.run();
  } catch (const std::exception& error) {
    const int status = report_failure(error, ranks->size() > 1 ? formatted("baton, rank {}", ranks->rank()) : "baton");
    ranks->abort(status);
    return status;
  }
}

}  // namespace baton::cli
